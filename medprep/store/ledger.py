"""The ledger of a command's output: what is done, and what may be replaced or removed.

A file is medprep's if the journal holds its digest. Any other file, and one that was changed since,
is replaced or removed only with `--force`. `writer.py` holds to that in the workers, and
`tasks.py` runs a whole command on a ledger.
"""

import csv
import io
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum
from functools import cache

from msgspec import Struct, json

from medprep.errors import UsageError
from medprep.store.cells import write_csv
from medprep.store.destination import CLAIMS, STATE, Destination, digest, digest_stream
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.store.records import TABLE, Output, decode_output, encode
from medprep.store.writer import Writer, digest_of

log = logging.getLogger(__name__)

_OUTCOME_COLUMNS = {"status", "reason", "message"}  # every table of medprep's has them
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag


class Redo(Enum):
    """Why work is due. Each value completes "Redoing work because ..."."""

    NEW = "new"
    FORCED = "of --force"
    INTERRUPTED = "a run was interrupted"
    SOURCE = "the source changed"
    FAILED = "it failed before"
    SETTINGS = "the settings or the selection changed"
    BOX = "its box changed"
    STACK = "its stack changed"
    OUTPUT = "an output is missing or failed `verify`"
    UPGRADE = "an earlier medprep made it differently"


class Begun(Struct, array_like=True):
    """When work began that has not ended, and the names that it may have written."""

    time: float = 0
    names: list[str] = []


class Ledger:
    """One command's record of one output. Get it from `open_ledger`."""

    def __init__(
        self,
        destination: Destination,
        journal: Journal,
        table: str,
        force: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.destination, self.journal, self.table = destination, journal, table
        self.force, self.dry_run = force, dry_run
        self.removed: list[str] = []
        """The files that `remove` removed, or in a dry run would have."""
        self._exists = destination.disk.census()
        self.was_empty = cache(self._is_empty)
        """Whether a top-level folder held nothing when this run first asked."""

    def has(self, name: str) -> bool:
        """Whether a file is there, told from its folder's listing."""
        top, is_nested, _ = name.partition("/")
        if is_nested and self.was_empty(top):
            return False
        return self._exists(self.destination.path(name))

    def begin(self, keys: Iterable[str], names: Iterable[str] = ()) -> None:
        """Note that the outputs of these keys are about to be touched."""
        self.journal.begin(keys, encode(Begun(time.time(), list(names))))

    def begun(self, key: str) -> Begun:
        """Return what `begin` noted for a key that is unfinished."""
        return json.decode(self.journal.begin_notes.get(key) or b"[]", type=Begun)

    def adopt(self, name: str, since: float, format: str = "", frame: int = 0) -> Output | None:
        """Return a record, due to be redone, of a file that work begun at `since` left behind."""
        disk, path = self.destination.disk, self.destination.path(name)
        try:
            if disk.is_local and os.stat(disk.locate(path)).st_mtime < since - _CLOCK_TICK:
                return None
            with disk.open(path) as file:
                size, found = digest_stream(file)
        except OSError:
            return None
        return Output(name, format, frame, "", size, found, found=found)

    def remove(self, outputs: Iterable[Output]) -> list[Output]:
        """Remove recorded files, and return those that stay because they were changed since."""
        writer = Writer(self.destination, outputs, not self.force, self.dry_run)
        self.removed += [name for name in list(writer.outputs) if writer.remove(name)]
        if kept := list(writer.outputs.values()):
            log.warning(
                "Kept %s files that were changed since medprep wrote them, such as %s. "
                "--prune --force removes them.",
                *(f"{len(kept):,}", self.destination.locate(kept[0].name)),
            )
        return kept

    def table_holds(self) -> bool:
        """Whether the table is there, just as it was published."""
        entry = self.journal.entries.get(TABLE)
        return bool(entry) and self._table_digest() == decode_output(entry or b"").digest

    def refuse_changed_table(self) -> None:
        """Raise if publishing would replace a table that somebody has edited."""
        entry = self.journal.entries.get(TABLE)
        if self.force or entry is None or (present := self._table_digest()) is None:
            return
        if not decode_output(entry).may_replace(present):
            raise UsageError(
                f"{self.destination.locate(self.table)} was changed since medprep wrote it. "
                "Rename it to keep your changes, or delete it: no other work is redone."
            )

    def withdraw_table(self) -> None:
        """Remove the table, so that it never describes files that a killed run has changed."""
        if not self.dry_run:
            self.destination.disk.remove(self.destination.path(self.table))

    def publish(
        self, columns: Sequence[str], rows: Iterable[Sequence[object]], renew: bool = False
    ) -> None:
        """Write the table. The same bytes stay untouched, so Make sees no change, unless `renew`.

        A dry run only goes through the rows.
        """
        if self.dry_run:
            for _ in rows:
                pass
            return
        with self.destination.disk.building(self.destination.path(self.table)) as scratch:
            write_csv(scratch, columns, rows)
            with scratch.open("rb") as file:
                output = Output(self.table, "csv", 0, "table", *digest_stream(file))
            present = self._table_digest()
            if present == output.digest and not renew:
                scratch.unlink()
                if self.table_holds():
                    return
            output.found = present or ""  # in case the run dies before the table is replaced
            self.journal.put(TABLE, encode(output))
            self.journal.save()

    def _table_digest(self) -> str | None:
        return digest_of(self.destination, self.table)

    def _is_empty(self, folder: str) -> bool:
        return not self.destination.disk.names(self.destination.path(folder))


@contextmanager
def open_ledger(
    destination: Destination,
    command: str,
    table: str,
    folders: Sequence[str] = (),
    *,
    force: bool = False,
    dry_run: bool = False,
) -> Iterator[Ledger]:
    """Claim the table and the top-level folders, take the command's lock, and read its journal.

    Raises `UsageError`, having changed nothing, if something of the user's is in the way.
    """
    disk = destination.disk
    # Runs with other prefixes share the folder, and must keep their temporary files.
    disk.writer = command + (digest(os.fsencode(destination.lead))[:6] if destination.lead else "")
    is_known = not destination.owns(table) and _is_own_table(destination, table)
    with ExitStack() as held:
        destination.claim(table, *folders, regardless=is_known, dry_run=dry_run)
        if not dry_run:
            held.enter_context(lock(destination, command))
        journal = held.enter_context(Journal(destination, command, held=dry_run))
        ledger = Ledger(destination, journal, table, force, dry_run)
        ledger.refuse_changed_table()
        for folder in () if dry_run else (f"{STATE}/{command}", CLAIMS):
            disk.sweep(destination.path(folder))
        if not dry_run:
            disk.sweep("")
        yield ledger


def _is_own_table(destination: Destination, table: str) -> bool:
    """Whether its header shows that medprep wrote it, though the state is lost."""
    try:
        with destination.disk.open(destination.path(table)) as file:
            header = next(csv.reader(io.TextIOWrapper(file, "utf-8-sig", newline="")), [])
    except (OSError, UnicodeError, csv.Error):
        return False
    return _OUTCOME_COLUMNS.issubset(header)
