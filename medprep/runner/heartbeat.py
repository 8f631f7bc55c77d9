"""Shared memory in which the parent sees where each batch is, even after its worker has died."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

# The words of a slot, which belongs to one batch.
PID = 0  # of the worker that has the batch in hand, or 0
ITEM = 1  # the place of the item in hand, from 1; 0 before the first and after the last
PART = 2  # the part of that item, such as one file of a stack
PARTS_BEGUN = 3
BEATS = 4
THREADED = 5  # threads have been at work too, so ITEM and PART may not name the culprit
CORES = 6  # set by the parent: how many cores the batch may use just now
ALONE = 7  # set by the parent: use no threads, so that a crash has one culprit
SLOT_BYTES = 8 * 8
_MOST_THREADS = 8

_board: memoryview | None = None  # only medprep's own worker processes are watched
_words = _unwatched = memoryview(bytearray(SLOT_BYTES)).cast("q")


def slot_of(board: memoryview, number: int) -> memoryview:
    """Return the words of one slot."""
    return board[number * SLOT_BYTES : (number + 1) * SLOT_BYTES].cast("q")


def attach(board: memoryview) -> None:
    global _board
    _board = board


@contextmanager
def holding(slot: int | None) -> Iterator[None]:
    """Show that this process has the slot's batch in hand."""
    global _words
    if _board is not None and slot is not None:
        _words = slot_of(_board, slot)
    _words[PID] = os.getpid()
    try:
        yield
    finally:
        _words[PID], _words = 0, _unwatched


def enter_item(place: int) -> None:
    _words[ITEM], _words[PART] = place, 0
    _words[PARTS_BEGUN] += 1


def enter_part(part: int) -> None:
    """Name the part of the item that a crash is now blamed on, and restart its clock."""
    if _words[PART] != part:
        _words[PART] = part
        _words[PARTS_BEGUN] += 1
    beat()


def beat() -> None:
    """Show that long work is advancing."""
    _words[BEATS] += 1


def allow_threads() -> bool:
    """Return whether work may go to other threads, and note for the parent that it does."""
    _words[THREADED] = allowed = not _words[ALONE]
    return allowed


def map_on_idle_cores(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Return `map(function, items)`, which takes on threads whenever other workers are idle."""
    running: deque[Future[U]] = deque()
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        for item in items:
            cores = min(_words[CORES], _MOST_THREADS)
            if running or (cores > 1 and allow_threads()):
                running.append(threads.submit(copy_context().run, function, item))
                if len(running) > cores:
                    yield running.popleft().result()
            else:
                yield function(item)
            beat()
        while running:
            yield running.popleft().result()
