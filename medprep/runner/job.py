"""What a task gives the runner, and what the runner tells it when a worker dies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    """Work to do on each of many items. It is pickled once for each worker."""

    imports: tuple[str, ...] = ()
    """Modules that a worker loads before its first item, outside that item's time limit."""

    def prepare(self, batch: Sequence[Item]) -> None:
        """In a worker, before a batch: a chance to fetch ahead."""

    @abstractmethod
    def run(self, item: Item) -> Result:
        """In a worker. An exception ends the whole run, so return an item's failure as data."""

    def finish(self) -> None:
        """In a worker, after a batch and before its results are handed over."""

    @abstractmethod
    def recover(self, item: Item, loss: Loss) -> Result | Retry[Item]:
        """In the parent: what stands for an item that took its worker down."""


class Engine(Protocol):
    """Local workers, or a cluster's."""

    def map(
        self,
        job: Job[Item, Result],
        items: Iterable[Item],
        starting: Callable[[Sequence[Item]], None] | None = None,
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order. `starting` hears of each batch first."""
