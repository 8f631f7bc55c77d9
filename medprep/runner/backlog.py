"""Cuts a stream of items into batches that keep workers evenly busy."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic

from medprep.runner.job import Item

LARGEST_BATCH = 512


class Backlog(Generic[Item]):
    """Items waiting for a worker. They are drawn lazily, so work starts while a tree is walked."""

    def __init__(
        self, items: Iterable[Item], workers: Callable[[], int], batch_seconds: float
    ) -> None:
        self._stream = iter(items)
        self._waiting: deque[Item] = deque()
        self._workers = workers
        self._batch_seconds = batch_seconds
        self._size = 1
        self.drawn_all = False

    def __bool__(self) -> bool:
        if not self._waiting:
            self.draw()
        return bool(self._waiting)

    def draw(self, seconds: float = 0.005) -> None:
        """Pull items from the stream for a moment, and at least one if there is any."""
        deadline = time.monotonic() + seconds
        for item in self._stream:
            self._waiting.append(item)
            if time.monotonic() > deadline:
                return
        self.drawn_all = True

    def take(self, everything: bool = False) -> list[Item]:
        size = len(self._waiting) if everything else self._size
        if size > 1 and not everything:
            # Batches shrink toward the end, so that all workers finish together.
            size = min(size, len(self._waiting) // (2 * self._workers()) or 1)
        return [self._waiting.popleft() for _ in range(size)]

    def put_back(self, items: list[Item]) -> None:
        self._waiting.extendleft(reversed(items))

    def learn(self, items: int, seconds: float) -> None:
        """Size later batches from how long one took."""
        ideal = int(self._batch_seconds * items / max(seconds, 1e-6))
        self._size = max(1, min(ideal, 4 * self._size, LARGEST_BATCH))
