"""Overlaps calls that wait, as each one does on a network mount or in a bucket.

Threads cost more than they save on a local disk, so calls are made in place and timed, and move to
threads only once they are seen to wait. Walks, reads and writes all go through `Overlap`.
"""

import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from typing import Generic, TypeVar

from medprep.errors import InputError
from medprep.runner import heartbeat

T = TypeVar("T")
U = TypeVar("U")

THREADS = 24
MOST_CALLS = 2 * THREADS  # begun ahead, or left behind
MOST_BYTES = 16 << 20  # that those calls may hold

_WAIT_SECONDS = 0.00015  # off the processor for longer than this, a call has waited
_MAJORITY = 4  # of calls that waited over those that did not
_UNTIMED_CALLS = 6  # after one that did not wait, since timing has a cost too
_CALLS_BEFORE_RETEST = 4096  # a disk may only have been cold

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage


def _preemptions() -> int:
    return getrusage(RUSAGE_THREAD).ru_nivcsw if sys.platform == "linux" else 0


class Overlap:
    """Watches one kind of call, and has threads for it."""

    def __init__(self) -> None:
        self._lead = 0
        self._untimed = 0
        self._calls_left = 0

    @property
    def pays(self) -> bool:
        """Whether the next call should go to `submit` rather than to `call`."""
        return self._calls_left > 0 and heartbeat.allow_threads()

    def call(self, function: Callable[..., U], *arguments: object) -> U:
        """Make a call in this thread, and learn from how long it waits."""
        if self._untimed > 0:
            self._untimed -= 1
            return function(*arguments)
        preempted, busy, start = _preemptions(), time.thread_time(), time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds = time.perf_counter() - start
            if seconds < _WAIT_SECONDS or seconds - (time.thread_time() - busy) < _WAIT_SECONDS:
                self._lead = max(self._lead - 1, 0)
                self._untimed = 0 if self._lead else _UNTIMED_CALLS
            elif preempted == _preemptions():  # or it may only have waited for a core
                self._lead += 1
            if self._lead >= _MAJORITY:
                self._lead, self._calls_left = 0, _CALLS_BEFORE_RETEST

    def submit(self, function: Callable[..., U], *arguments: object) -> Future[U]:
        self._calls_left -= 1
        return self._threads.submit(function, *arguments)

    def map(self, function: Callable[[T], U], items: Iterable[T], together: int = 1) -> Iterator[U]:
        running: deque[Future[list[U]]] = deque()
        items = iter(items)
        for item in items:
            if self.pays:
                group = [item, *islice(items, together - 1)]
                running.append(self.submit(list, map(function, group)))
                if len(running) > MOST_CALLS:
                    yield from running.popleft().result()
            else:
                while running:
                    yield from running.popleft().result()
                yield self.call(function, item)
        while running:
            yield from running.popleft().result()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(THREADS)


def overlapped(function: Callable[[T], U], items: Iterable[T], together: int = 1) -> Iterator[U]:
    """Return `map(function, items)`, which runs ahead on threads once its calls are seen to wait.

    `items` is drawn in the caller's thread. `function` must be safe to call from several at once.
    A thread takes `together` items at a time.
    """
    return Overlap().map(function, items, together)


class ReadAhead(Generic[T]):
    """Makes reads that have been announced before they are asked for, if reads wait."""

    def __init__(self) -> None:
        self._overlap = Overlap()
        self._coming: OrderedDict[Hashable, tuple[Callable[[], T], int]] = OrderedDict()
        self._running: dict[Hashable, tuple[Future[T], int]] = {}
        self._lock = threading.Lock()

    def expect(self, reads: Iterable[tuple[Hashable, Callable[[], T], int]]) -> None:
        """Announce reads, each with its name and size in bytes, in place of any earlier ones."""
        with self._lock:
            self._running.clear()
            self._coming = OrderedDict((name, (read, size)) for name, read, size in reads)
            self._top_up()

    def take(self, name: Hashable, read: Callable[[], T]) -> T:
        """Return what was read ahead for `name`, or else what `read` returns."""
        with self._lock:
            begun = self._running.pop(name, None)
            while name in self._coming:  # the caller has passed over all that came before
                self._running.clear()
                self._coming.popitem(last=False)
            self._top_up()
        return begun[0].result() if begun else self._overlap.call(read)

    def _top_up(self) -> None:
        while self._coming and len(self._running) < THREADS and self._overlap.pays:
            if sum(size for _, size in self._running.values()) >= MOST_BYTES:
                return
            name, (read, size) = self._coming.popitem(last=False)
            self._running[name] = self._overlap.submit(read), size


class WriteQueue:
    """The writes that a worker has left behind it, while it goes on with its batch."""

    def __init__(self) -> None:
        self._overlap = Overlap()
        self._running: deque[tuple[Future[None], int, int]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self.place = 0  # in its batch, of the item in hand
        self.refused: set[int] = set()  # the places of items whose write raised an InputError

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Take the writes that `write_behind` is given in this block, and then wait for them."""
        self.refused, token = set(), _queue.set(self)
        try:
            yield
            self.wait()
        finally:
            _queue.reset(token)

    def add(self, write: Callable[[], None], size: int) -> None:
        if not self._overlap.pays:
            self._overlap.call(write)
            return
        with self._lock:
            self._running.append((self._overlap.submit(write), size, self.place))
            self._bytes += size
        self.wait(MOST_CALLS)

    def wait(self, calls_left: int = 0) -> None:
        with self._lock:
            while len(self._running) > calls_left or self._bytes > MOST_BYTES:
                write, size, place = self._running.popleft()
                self._bytes -= size
                try:
                    write.result()
                except InputError:
                    self.refused.add(place)


_queue: ContextVar[WriteQueue | None] = ContextVar("write_queue", default=None)


def write_behind(write: Callable[[], None], size: int) -> None:
    """Call `write`, which holds `size` bytes. In a job, it may go on until the batch ends.

    If it then raises an `InputError`, its item is run again with its writes made in place, so that
    the error reaches the job.
    """
    if queue := _queue.get():
        queue.add(write, size)
    else:
        write()


def wait_for_writes() -> None:
    """Wait until what this batch has given to `write_behind` is stored."""
    if queue := _queue.get():
        queue.wait()
