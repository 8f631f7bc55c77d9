"""The workers' half of `tasks.py`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from medprep.codes import OUT_OF_REACH
from medprep.errors import InputError
from medprep.runner.job import Job, Loss
from medprep.store.destination import Destination
from medprep.store.records import Failure, Output
from medprep.store.writer import Writer

if TYPE_CHECKING:
    from medprep.store.tasks import Maker


def is_away(failure: Failure) -> bool:
    """Whether the input may only be out of reach, so that its outputs stay."""
    return failure.reason == OUT_OF_REACH


class Order(NamedTuple):
    """One task, for a worker."""

    key: str
    names: Sequence[str]
    item: Any
    recorded: list[Output]
    guarded: bool


class Answer(NamedTuple):
    """What became of a task."""

    result: Any
    failure: Failure | None
    outputs: list[Output] | None  # None if the worker died
    retry: bool


class TaskJob(Job[Order, Answer]):
    """Runs a `Maker`, and removes the files that a task no longer makes."""

    def __init__(self, maker: "Maker[Any, Any]", destination: Destination, dry_run: bool) -> None:
        self._maker, self._destination, self._dry_run = maker, destination, dry_run
        self.imports = maker.imports

    def run(self, item: Order) -> Answer:
        writer = Writer(
            self._destination,
            item.recorded,
            guarded=item.guarded,
            dry_run=self._dry_run,
            looks_behind=True,
        )
        result = failure = None
        try:
            result = self._maker.make(item.item, writer)
        except InputError as error:
            failure = Failure(error.reason, error.message)
        except MemoryError:
            failure = Failure("crashed", "it needs more memory; give fewer --jobs")
        if not (failure and is_away(failure)):
            for name in writer.outputs.keys() - (set() if failure else writer.written):
                writer.remove(name)
        outputs = list(writer.outputs.values())
        return Answer(result, failure, outputs, retry=bool(failure) or writer.was_refused)

    def recover(self, item: Order, loss: Loss) -> Answer:
        return Answer(None, Failure(loss.reason, loss.message), None, retry=True)
