"""Brings a ledger's files up to date, for a command that knows their names beforehand.

with open_ledger(destination, "masks", "masks.csv", ["masks"], force=force) as ledger:
    plan = Plan(ledger, tasks, settings, prune=prune)
    outcomes = plan.run(workers, maker, progress)
    ledger.publish(columns, rows_of(outcomes))
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import DecodeError, Raw, json

from medprep.errors import InputError, UsageError
from medprep.runner.job import Job, Loss
from medprep.runner.workers import Workers
from medprep.store.destination import Destination, digest
from medprep.store.ledger import Ledger, Redo
from medprep.store.records import LEFT_OVER, TABLE, Failure, Output, TaskRecord, decode_task, encode
from medprep.store.writer import IN_THE_WAY, Writer, left_behind
from medprep.summary import Progress

log = logging.getLogger(__name__)

_INDEXES = "/indexes"  # the key of the files that `Plan.indexing` writes

Item = TypeVar("Item")
Result = TypeVar("Result")


def fingerprint(value: object) -> str:
    """Return a digest of anything that JSON can hold: for `Task.inputs` and a plan's settings."""
    return digest(encode(value))


@dataclass(slots=True)
class Task(Generic[Item]):
    """Work that makes some files, and is redone as a whole."""

    key: str
    """Tells it from the other tasks, from run to run. It does not start with `/`."""
    names: Sequence[str]
    """All files that it may write, after the prefix. No other task has one of them."""
    inputs: str
    """The `fingerprint` of all that they are made from, but for the settings."""
    item: Item
    """What the `Maker` gets."""
    failure: Failure | None = None
    """Set if it is known to fail. It then goes to no worker, and loses its earlier files."""


@dataclass(slots=True)
class Outcome(Generic[Result]):
    """What a task gave, in this run or in an earlier one: a result, or else a failure."""

    result: Result | None
    failure: Failure | None = None
    unchanged: bool = False


class Maker(ABC, Generic[Item, Result]):
    """What a worker does with each task. It is pickled."""

    result_type: Any = type(None)
    """The type of `make`'s results, which the journal stores as JSON."""
    imports: tuple[str, ...] = ()
    """Modules that a worker loads before its first task, outside that task's time limit."""

    @abstractmethod
    def make(self, item: Item, writer: Writer) -> Result:
        """Write the files. An `InputError` fails the task, which the next run tries again."""


class Plan(Generic[Item]):
    """What a run has to do. Making it changes no file."""

    def __init__(
        self,
        ledger: Ledger,
        tasks: Iterable[Task[Item]],
        settings: str,
        *,
        prune: bool = False,
        pseudonymous: bool = False,
        indexes: Sequence[str] = (),
    ) -> None:
        """`settings` is the `fingerprint` of what all tasks share.

        `indexes` are files that list the tasks' files, as the table does: see `indexing`.
        """
        self._ledger, self._settings = ledger, settings
        self._prune, self._pseudonymous = prune, pseudonymous
        self._tasks = {task.key: task for task in tasks}
        self._names = {key: task.names for key, task in self._tasks.items()} | {_INDEXES: indexes}
        entries = ledger.journal.entries
        self._records = {k: decode_task(k, entries[k]) for k in entries if k != TABLE}
        self._left_over: dict[str, TaskRecord] = {}  # by name: files that their task has given up
        self._littered: set[str] = set()
        if (table := ledger.recorded(TABLE)) and table.name != ledger.table:
            self._left_over[table.name] = TaskRecord(outputs=[table])
        self._salvage()
        self._release_names()
        wanted = {name for names in self._names.values() for name in names}
        self.stale = sorted(self._left_over.keys() - wanted)
        """The files of earlier runs that no task makes now."""
        self.due = {
            task.key: reason
            for task in self._tasks.values()
            if not task.failure and (reason := self._redo_reason(task))
        }
        """Why each task that has to run does."""
        if pseudonymous and not prune:
            self._refuse_original_names()
        self._refuse_foreign_indexes()

    def run(
        self, workers: Workers, maker: Maker[Item, Result], progress: Progress | None = None
    ) -> dict[str, Outcome[Result]]:
        """Prune, run the tasks that are due, and return every task's outcome by its key.

        In a dry run the workers run too, and their writers store nothing.
        """
        ledger, outcomes = self._ledger, self._earlier_outcomes(maker.result_type)
        if redone := Counter(reason for reason in self.due.values() if reason is not Redo.NEW):
            causes = (f"{count:,} because {reason.value}" for reason, count in redone.items())
            log.info("Redoing %s.", "; ".join(causes))
        self.clear_away()
        if any(reason is not Redo.FAILED for reason in self.due.values()):
            self._withdraw()

        def starting(batch: Sequence[_Order]) -> None:
            ledger.begin((one.key for one in batch), (n for one in batch for n in one.names))

        job = _MakeJob(maker, ledger.destination, ledger.dry_run)
        for done, (order, answer) in enumerate(workers.map(job, self._orders(), starting), 1):
            if answer.outputs is None:
                answer = answer._replace(outputs=self._after_loss(order))
            self._record(order.key, answer)
            outcomes[order.key] = Outcome(answer.result, answer.failure)
            if progress:
                progress(done, len(self.due))
        self._sweep()
        if self._pseudonymous and (self.due or ledger.removed) and not ledger.dry_run:
            ledger.journal.compact()  # its old lines may hold original ids
        return outcomes

    def clear_away(self) -> None:
        """Remove the files of tasks that are known to fail, and stale ones with `prune`.

        `run` does this. A dry run that skips `run` calls it to fill `Ledger.removed`.
        """
        ledger, journal = self._ledger, self._ledger.journal
        self._sweep()
        failing = (t for t in self._tasks.values() if t.failure and not _is_away(t.failure))
        obsolete = [output for task in failing for output in self._recorded(task.key)]
        if self._prune:
            obsolete += [self._left_over[name].outputs[0] for name in self.stale]
        elif self.stale:
            log.warning(
                "%s files of earlier runs are no longer listed, such as %s. --prune removes them.",
                *(f"{len(self.stale):,}", ledger.destination.locate(self.stale[0])),
            )
        if gone := {o.name for o in obsolete} - {o.name for o in ledger.remove(obsolete)}:
            self._withdraw()
            for record in self._records.values():
                record.outputs = [o for o in record.outputs if o.name not in gone]
            self._left_over = {n: r for n, r in self._left_over.items() if n not in gone}
        records = {LEFT_OVER + name: record for name, record in self._left_over.items()}
        for key, record in self._records.items():
            if key in self._tasks and self._tasks[key].failure:
                record.inputs = ""
            records[key] = record
        for key, record in records.items():
            if journal.entries.get(key) != (entry := encode(record)) or key in journal.unfinished:
                journal.put(key, entry)
        for key in (journal.entries.keys() | journal.unfinished) - records.keys() - {TABLE}:
            journal.drop(key)

    @contextmanager
    def indexing(self) -> Iterator[Writer]:
        """After `run`, give a writer for the `indexes`. One that is not written is removed."""
        ledger, before = self._ledger, self._recorded(_INDEXES)
        writer = Writer(
            ledger.destination, before, guarded=not ledger.force, dry_run=ledger.dry_run
        )
        ledger.begin([_INDEXES], self._names[_INDEXES])
        try:
            yield writer
        except InputError as error:
            if error.reason == IN_THE_WAY:
                raise UsageError(f"In {ledger.destination.locate('')}, {error}.") from None
            raise
        for name in writer.outputs.keys() - writer.written:
            writer.remove(name)
        self._record(_INDEXES, _Answer(None, None, list(writer.outputs.values()), retry=False))

    def _withdraw(self) -> None:
        """Remove the table and the indexes, which must not outlive what they list."""
        ledger = self._ledger
        ledger.withdraw_table()
        writer = Writer(ledger.destination, self._recorded(_INDEXES), dry_run=ledger.dry_run)
        for name in list(writer.outputs):
            writer.remove(name)

    def _refuse_foreign_indexes(self) -> None:
        ledger, recorded = self._ledger, {o.name: o for o in self._recorded(_INDEXES)}
        is_state_lost = not recorded and ledger.has(ledger.table)  # their bytes will tell
        for name in self._names[_INDEXES]:
            ledger.refuse_if_changed(recorded.get(name))
            if name not in recorded and ledger.has(name) and not (ledger.force or is_state_lost):
                raise UsageError(
                    f"{ledger.destination.locate(name)} is in the way, and is not medprep's. "
                    "Move it, or replace it with --force."
                )

    def _sweep(self) -> None:
        """Remove the temporary files of workers that died."""
        destination = self._ledger.destination
        while self._littered and not self._ledger.dry_run:
            folder = self._littered.pop()
            destination.disk.sweep(folder and destination.path(folder))

    def _salvage(self) -> None:
        """Take what a killed run wrote into the records, as due to be redone."""
        ledger = self._ledger
        recorded = {o.name: key for key, r in self._records.items() for o in r.outputs}
        seen: set[str] = set()
        for key in sorted(ledger.journal.unfinished):
            self._records.setdefault(key, TaskRecord()).inputs = ""
            begun = ledger.begun(key)
            for name in set(begun.names if begun.time else [f"masks/{key}"]) - seen:
                seen.add(name)
                self._littered.add(name.rpartition("/")[0])
                owner = recorded.get(name, key)
                is_open = owner in ledger.journal.unfinished or owner.startswith(LEFT_OVER)
                if is_open and (output := left_behind(ledger.destination, name, begun.time)):
                    record = self._records[owner]
                    record.outputs = [*(o for o in record.outputs if o.name != name), output]

    def _release_names(self) -> None:
        """Set apart each file whose task is gone, or no longer has that name."""
        for key, record in list(self._records.items()):
            names = set(self._names.get(key, ()))
            for output in record.outputs:
                if output.name not in names:
                    self._left_over[output.name] = TaskRecord(
                        pseudonymous=record.pseudonymous, outputs=[output]
                    )
                    record.inputs = record.inputs and "renamed"
            record.outputs = [output for output in record.outputs if output.name in names]
            if key not in self._names:
                del self._records[key]

    def _redo_reason(self, task: Task[Item]) -> Redo | None:
        record = self._records.get(task.key)
        if record is None:
            return Redo.NEW
        if self._ledger.force:
            return Redo.FORCED
        if not record.inputs:
            return Redo.INTERRUPTED
        if (record.settings, record.pseudonymous) != (self._settings, self._pseudonymous):
            return Redo.SETTINGS
        if record.inputs != task.inputs:
            return Redo.SOURCE
        if record.retry:
            return Redo.FAILED
        if not all(output.key and self._ledger.has(output.name) for output in record.outputs):
            return Redo.OUTPUT
        return None

    def _refuse_original_names(self) -> None:
        if not all(self._left_over[name].pseudonymous for name in self.stale):
            raise UsageError(
                f"{self._ledger.destination.locate('') or '.'} holds files of an earlier run that "
                "may be named by original ids. Give --prune to remove them, or another --out."
            )

    def _earlier_outcomes(self, result_type: Any) -> dict[str, Outcome[Any]]:
        outcomes: dict[str, Outcome[Any]] = {}
        decode = json.Decoder(result_type).decode
        for key, task in self._tasks.items():
            if task.failure:
                outcomes[key] = Outcome(None, task.failure)
            elif key not in self.due:
                try:
                    outcomes[key] = Outcome(decode(self._records[key].result), unchanged=True)
                except DecodeError:
                    self.due[key] = Redo.UPGRADE
        return outcomes

    def _recorded(self, key: str) -> list[Output]:
        own = self._records[key].outputs if key in self._records else []
        taken_over = (self._left_over[n] for n in self._names[key] if n in self._left_over)
        return own + [record.outputs[0] for record in taken_over]

    def _orders(self) -> Iterator["_Order"]:
        # Listed before any worker writes, so that a fresh run never looks at a file.
        guarded = {
            key
            for key in self.due
            if not self._ledger.force and any(map(self._ledger.has, self._tasks[key].names))
        }
        for key in self.due:
            task = self._tasks[key]
            yield _Order(key, task.names, task.item, self._recorded(key), key in guarded)

    def _after_loss(self, order: "_Order") -> list[Output]:
        """Remove the files of a task whose worker died, and return those that stay."""
        ledger, outputs = self._ledger, {output.name: output for output in order.recorded}
        found = (left_behind(ledger.destination, name, ledger.started) for name in order.names)
        outputs |= {output.name: output for output in found if output}
        self._littered.update(name.rpartition("/")[0] for name in order.names)
        return ledger.remove(outputs.values())

    def _record(self, key: str, answer: "_Answer") -> None:
        journal = self._ledger.journal
        record = TaskRecord(
            settings=self._settings,
            inputs=self._tasks[key].inputs if key in self._tasks else "",
            pseudonymous=self._pseudonymous,
            result=Raw(encode(answer.result)),
            outputs=answer.outputs or [],
            failure=answer.failure,
            retry=answer.retry,
        )
        journal.put(key, encode(record))
        for name in self._names[key]:
            if name in self._left_over:
                journal.drop(LEFT_OVER + name)


def _is_away(failure: Failure) -> bool:
    """Whether the input may only be out of reach, so that its outputs stay."""
    return failure.reason == "unreadable"


class _Order(NamedTuple):
    key: str
    names: Sequence[str]
    item: Any
    recorded: list[Output]
    guarded: bool


class _Answer(NamedTuple):
    result: Any
    failure: Failure | None
    outputs: list[Output] | None  # None if the worker died
    retry: bool


class _MakeJob(Job[_Order, _Answer]):
    def __init__(self, maker: Maker[Any, Any], destination: Destination, dry_run: bool) -> None:
        self._maker, self._destination, self._dry_run = maker, destination, dry_run
        self.imports = maker.imports

    def run(self, item: _Order) -> _Answer:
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
        if not (failure and _is_away(failure)):
            for name in writer.outputs.keys() - (set() if failure else writer.written):
                writer.remove(name)
        outputs = list(writer.outputs.values())
        return _Answer(result, failure, outputs, retry=bool(failure) or writer.was_refused)

    def recover(self, item: _Order, loss: Loss) -> _Answer:
        return _Answer(None, Failure(loss.reason, loss.message), None, retry=True)
