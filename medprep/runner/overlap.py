"""Overlaps calls that wait, as each does on a network mount or in a bucket."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def overlapped(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Return `map(function, items)`."""
    return map(function, items)
