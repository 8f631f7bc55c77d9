"""A few shared words through which the parent sees where a worker is, even after it died."""

import mmap
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

ITEM = 0  # the place in the batch of the item in hand, or -1
PART = 1  # the part of that item, such as one file of a stack
PARTS_BEGUN = 2
BEATS = 3
CORES = 4  # set by the parent: how many cores this worker may use just now
THREADED = 5  # several parts are in hand at once, so PART does not name a culprit
_BYTES = 8 * 6
_MOST_THREADS = 8

_words = memoryview(bytearray(_BYTES)).cast("q")  # outside a worker, nobody is watching


def create() -> tuple[str, memoryview]:
    """In the parent: the words, and the path by which a worker attaches to them."""
    descriptor, path = tempfile.mkstemp(prefix="medprep-pulse-")
    with open(descriptor, "r+b", buffering=0) as file:
        file.write(bytes(_BYTES))
        return path, memoryview(mmap.mmap(descriptor, _BYTES)).cast("q")


def attach(path: str) -> memoryview:
    global _words
    with open(path, "r+b") as file:
        _words = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("q")
    with suppress(OSError):  # Windows keeps a mapped file; there the parent removes it later
        os.unlink(path)
    return _words


def enter_part(part: int) -> None:
    """Name the part of the item that a crash is now blamed on, and restart its clock."""
    if _words[PART] != part:
        _words[PART] = part
        _words[PARTS_BEGUN] += 1
    beat()


def beat() -> None:
    """Show that long work is advancing."""
    _words[BEATS] += 1


def map_on_idle_cores(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map`, in order, that takes on threads whenever other workers have left cores idle."""
    running: deque[Future[U]] = deque()
    with ThreadPoolExecutor(_MOST_THREADS) as threads:
        for item in items:
            cores = min(_words[CORES], _MOST_THREADS)
            if cores > 1 or running:
                _words[THREADED] = 1
                running.append(threads.submit(function, item))
                if len(running) > cores:
                    yield running.popleft().result()
            else:
                yield function(item)
            beat()
        while running:
            yield running.popleft().result()
