"""`medprep verify`: are the outputs still the bytes that were written?"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from medprep.conversion.state import (
    JOINED,
    JOINED_STACKS,
    MANIFEST,
    STACK,
    records_in,
    runs_in,
    stacks_in,
)
from medprep.errors import OutputError, UsageError
from medprep.records import Output, decode_output, decode_record, decode_stack, encode
from medprep.runner import pulse
from medprep.runner.job import Job, Loss
from medprep.runner.pool import Pool
from medprep.store.destination import Destination, Location, digest_stream
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary, Tally
from medprep.tables.manifest import OUTPUT_COLUMNS, read_manifest


class _Check(NamedTuple):
    entry: str  # its key in the journal
    output: Output


def verify(
    manifest: Location,
    *,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Check the size and digest of each output in a manifest, or in a `masks.csv`.

    What is bad is noted in the resume state, unless `dry_run`, so that the next run redoes it.
    """
    if os.fspath(manifest).endswith("masks.csv"):
        from medprep.labels import verify_masks

        return verify_masks(manifest, dry_run=dry_run, jobs=jobs, progress=progress)
    destination = Destination.of_table(manifest)
    listed = {row.get(column) for row in read_manifest(manifest) for column in OUTPUT_COLUMNS}
    due = {path for path in listed if path} | {destination.path("manifest.csv")}
    if not destination.owns("manifest.csv"):
        raise UsageError(
            f"There is no record of what was written beside {manifest}: its folder "
            f"{destination.path('.medprep')} must be kept with it, under the name it had."
        )
    tally, total = Tally(), len(due)
    with ExitStack() as held:
        try:
            held.enter_context(lock(destination, "convert", shared=dry_run))
        except OutputError:  # a read-only copy can still be checked
            dry_run = True
        journal = held.enter_context(Journal(destination, "convert"))
        if journal.unfinished or not all(run.finished for run in runs_in(journal).values()):
            tally.count("the last run", "failed", "interrupted", "run `convert` again to finish it")
        checks = (c for c in _recorded(journal) if destination.path(c.output.name) in due)
        pool = held.enter_context(Pool(jobs))
        for check, (reason, message) in pool.map(_Compare(destination), checks):
            path = destination.path(check.output.name)
            due.discard(path)
            tally.count(path, "failed" if reason else "ok", reason, message)
            if reason and not dry_run:
                _distrust(journal, check)
            if progress:
                progress(total - len(due), total)
    for path in sorted(due):
        tally.count(path, "failed", "unrecorded", "nothing is recorded of it; run `convert` again")
    return tally.summary()


def _recorded(journal: Journal) -> Iterator[_Check]:
    for record in records_in(journal):
        yield from (_Check(record.source, output) for output in record.outputs)
    for name, stack in stacks_in(journal):
        yield from (_Check(STACK + name, output) for output in stack.outputs)
    for key in (MANIFEST, JOINED):
        if key in journal.entries:
            yield _Check(key, decode_output(journal.entries[key]))


def _distrust(journal: Journal, check: _Check) -> None:
    if check.entry == JOINED:
        journal.drop(JOINED_STACKS)
    elif check.entry != MANIFEST and check.entry not in journal.unfinished:
        decode = decode_stack if check.entry.startswith(STACK) else decode_record
        record = decode(journal.entries[check.entry])
        for output in record.outputs:
            output.key = "" if output.name == check.output.name else output.key
        journal.put(check.entry, encode(record))


@dataclass
class _Compare(Job[_Check, tuple[str, str]]):
    destination: Destination

    def run(self, item: _Check) -> tuple[str, str]:
        try:
            with self.destination.disk.open(self.destination.path(item.output.name)) as file:
                size, digest = digest_stream(file, pulse.beat)
        except FileNotFoundError:
            return "missing", "it is not there"
        except OSError as error:
            return "unreadable", str(error.strerror)
        if size != item.output.size:
            return "changed", f"it has {size:,} bytes, and was written with {item.output.size:,}"
        return ("", "") if digest == item.output.digest else ("changed", "its bytes differ")

    def recover(self, item: _Check, loss: Loss) -> tuple[str, str]:
        return loss.reason, loss.message
