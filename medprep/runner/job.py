"""What a command gives the runner, and what the runner tells it when a worker dies."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Work that pauses at each `yield`: see `Job.steps`."""


@dataclass(frozen=True)
class Loss:
    """A worker crashed or hung on an item, in the part that it last announced."""

    reason: str  # crashed or timeout
    message: str
    part: int = 0


@dataclass(frozen=True)
class Retry(Generic[Item]):
    """Run this in place of a lost item."""

    item: Item


class Job(ABC, Generic[Item, Result]):
    """Work to do on each of many items. Each worker gets its own copy, through `pickle`.

    An item may be run twice, for example when another item of its batch kills the worker.
    """

    imports: tuple[str, ...] = ()
    """Modules that a worker loads before its first item, outside that item's time limit."""

    def prepare(self, batch: Sequence[Item]) -> None:
        """Called in a worker before each batch, as a chance to fetch ahead."""

    @abstractmethod
    def run(self, item: Item) -> Result:
        """Return an item's result, in a worker. An exception ends the run, so failures are data."""

    def steps(self, item: Item) -> Steps[Result]:
        """`run` in steps: at each `yield`, some other items of the batch catch up with this one.

        Pixels and system calls sweep the processor's caches, after which Python code runs at half
        speed. So it pays to open several files in a row, then to parse them all, and so on.
        """
        yield from ()
        return self.run(item)

    @abstractmethod
    def recover(self, item: Item, loss: Loss) -> Result | Retry[Item]:
        """Return what stands for an item that took its worker down."""


def run_to_end(steps: Steps[Result]) -> Result:
    """Return the result of `Job.steps`, with nothing in between."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result
