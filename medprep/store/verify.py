"""`medprep verify`: are the outputs still the bytes that were written?"""

import csv
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from medprep.codes import VERIFY_CODES
from medprep.errors import OutputError, UsageError
from medprep.file_formats import PIXEL_FORMATS
from medprep.options import command
from medprep.runner import heartbeat
from medprep.runner.job import Job, Loss
from medprep.runner.overlap import overlapped
from medprep.runner.workers import Workers
from medprep.settings import Location
from medprep.store.cells import cell_path, read_csv
from medprep.store.destination import STATE, Destination, digest_stream
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.store.options import VerifyOptions
from medprep.store.records import (
    LEFT_OVER,
    PUBLISHED,
    RUN,
    TABLE,
    Failure,
    Output,
    decode_entry,
    decode_run,
    encode,
    outputs_of,
)
from medprep.summary import Summary, Tally


class _Kind(NamedTuple):
    command: str
    path_columns: tuple[str, ...] = ()  # without any, all that the command recorded is checked


_TABLES = {
    "manifest.csv": _Kind("convert", (*PIXEL_FORMATS, "json")),
    "masks.csv": _Kind("masks", ("mask",)),
    "patches.csv": _Kind("patches", ("patch",)),
    "seg.csv": _Kind("seg"),
    "cases.csv": _Kind("export"),
    "samples.csv": _Kind("export"),
}


class _Check(NamedTuple):
    id: str  # of the journal's entry that records it
    output: Output


class _Verdict(NamedTuple):
    failure: Failure | None = None
    found: str = ""  # the digest of a changed file


@command(VerifyOptions)
def verify(options: VerifyOptions) -> Summary:
    """Return a summary in which each output is ok or failed.

    >>> import medprep
    >>> _ = medprep.convert("sample_data/train_images", out="checked", limit=2)
    >>> medprep.verify("checked/manifest.csv").failed
    0
    """
    name, dry_run = _table_name(options.manifest), options.dry_run
    (command, path_columns), destination = (
        _TABLES[name],
        Destination.of_table(options.manifest, name),
    )
    listed = _listed_paths(destination, name, path_columns)
    if not destination.owns(name):
        raise UsageError(
            f"There is no record of what was written beside {options.manifest}. Keep the folder "
            f"{destination.path(STATE)} with it, or run `medprep {command}` again."
        )
    tally = Tally(VERIFY_CODES)
    with ExitStack() as held:
        try:
            held.enter_context(lock(destination, command, shared=dry_run))
        except OutputError:  # a read-only copy can still be checked
            dry_run = True
        journal = held.enter_context(Journal(destination, command, held=dry_run))
        if _was_interrupted(journal):
            tally.count("the last run", "failed", "interrupted")
        checks = [
            check
            for check in _recorded(journal, command)
            if not path_columns
            or check.id.startswith((TABLE, PUBLISHED))
            or _take(listed, destination, check)
        ]
        bad: list[tuple[_Check, _Verdict]] = []
        workers = held.enter_context(Workers(options.jobs))
        for done, (check, verdict) in enumerate(workers.map(_Compare(destination), checks), 1):
            if verdict.failure:
                bad.append((check, verdict))
            else:
                tally.count(check.output.name, "ok")
            if options.progress:
                options.progress(done, len(checks))
        _mark(journal, command, bad)
    for check, (failure, _) in sorted(bad, key=lambda pair: pair[0].output.name):
        assert failure
        tally.count(destination.path(check.output.name), "failed", failure.reason, failure.message)
    for path in sorted(listed):
        tally.count(path, "failed", "unrecorded")
    return tally.summary()


def _table_name(table: Location) -> str:
    name = next((name for name in _TABLES if os.fspath(table).endswith(name)), None)
    if name is None:
        raise UsageError(
            f"{table} is not a table of outputs. Give one whose name ends in {', '.join(_TABLES)}."
        )
    return name


def _listed_paths(destination: Destination, name: str, columns: Sequence[str]) -> set[str]:
    try:
        with destination.disk.open(destination.path(name)) as file:
            return {cell_path(row[c]) for row in read_csv(file) for c in columns if row.get(c)}
    except (OSError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {destination.locate(name)}: {cause}.") from error


def _take(listed: set[str], destination: Destination, check: _Check) -> bool:
    """Strike an output off the listed paths, and return whether it was among them."""
    is_listed = (path := destination.path(check.output.name)) in listed
    listed.discard(path)
    return is_listed


def _was_interrupted(journal: Journal) -> bool:
    runs = (
        decode_run(entry)
        for record_id, entry in journal.entries.items()
        if record_id.startswith(RUN)
    )
    return bool(journal.unfinished) or not all(run.finished for run in runs)


def _recorded(journal: Journal, command: str) -> Iterator[_Check]:
    for record_id, entry in journal.entries.items():
        if not record_id.startswith(LEFT_OVER):
            yield from (
                _Check(record_id, o) for o in outputs_of(decode_entry(command, record_id, entry))
            )


def _mark(journal: Journal, command: str, bad: list[tuple[_Check, _Verdict]]) -> None:
    """Record that these outputs are to be redone, and which bytes may be replaced for that."""
    found: dict[str, dict[str, str]] = {}
    for check, verdict in bad:
        found.setdefault(check.id, {})[check.output.name] = verdict.found or check.output.digest
    for record_id in found.keys() - journal.unfinished:
        record = decode_entry(command, record_id, journal.entries[record_id])
        for output in outputs_of(record):
            if output.name in found[record_id]:
                output.made_from, output.found = "", found[record_id][output.name]
        journal.put(record_id, encode(record))


@dataclass
class _Compare(Job[_Check, _Verdict]):
    destination: Destination

    def prepare(self, batch: Sequence[_Check]) -> None:
        small = [check.output for check in batch if check.output.size < 1 << 20]
        self._ready = dict(
            zip((o.name for o in small), overlapped(self._judge, small), strict=True)
        )

    def run(self, item: _Check) -> _Verdict:
        return self._ready.get(item.output.name) or self._judge(item.output)

    def recover(self, item: _Check, loss: Loss) -> _Verdict:
        return _Verdict(Failure(loss.reason, loss.message))

    def _judge(self, output: Output) -> _Verdict:
        try:
            with self.destination.disk.open(self.destination.path(output.name)) as file:
                size, found = digest_stream(file, heartbeat.beat)
        except FileNotFoundError:
            return _Verdict(Failure("missing", "it is not there"))
        except OSError as error:
            return _Verdict(Failure("unreadable", str(error.strerror)))
        if found == output.digest:
            return _Verdict()
        how = f"it has {size:,} bytes, and was written with {output.size:,}"
        return _Verdict(
            Failure("changed", "its bytes differ" if size == output.size else how), found
        )
