"""What earlier runs made, and so what this one has left to do."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache

import msgspec

from medprep.errors import UsageError
from medprep.labels.masks.plan import MaskFile
from medprep.labels.masks.render import Made, Style, Work
from medprep.store.destination import Destination, digest
from medprep.store.journal import Journal

log = logging.getLogger(__name__)

_DRAWING_VERSION = 1  # raise it when the same cells and settings give another file
_PASSING = ("crashed", "timeout", "bad-name")  # any other failure would only happen again


class Record(msgspec.Struct, array_like=True, gc=False):
    """The journal's value for a file."""

    settings: str
    inputs: str
    is_pseudonymous: bool
    made: Made


_decoder = msgspec.json.Decoder(Record)


def read_record(entry: bytes | None) -> Record | None:
    try:
        return _decoder.decode(entry) if entry else None
    except msgspec.DecodeError:
        return None


class Ledger:
    def __init__(
        self, destination: Destination, journal: Journal, style: Style, is_pseudonymous: bool
    ) -> None:
        self._destination, self._journal = destination, journal
        self._is_pseudonymous = is_pseudonymous
        counting = style.dialect.counting, style.dialect.is_coco
        self._settings = _stamp(
            [_DRAWING_VERSION, counting, style.layout, style.format, style.skip_empty, style.values]
        )
        self._known = set(journal.entries) | journal.unfinished
        self._listing = cache(lambda folder: set(destination.disk.names(self._path(folder))))

    def find_work(self, files: list[MaskFile], force: bool) -> list[MaskFile]:
        """The files to make. The others get their `made` from the record."""
        work, causes = [], Counter[str]()
        for file in files:
            if file.made is None:
                record = read_record(self._journal.entries.get(file.name))
                if cause := "--force" if force else self._why_redo(file, record):
                    work.append(file)
                    causes[cause] += file.name in self._known
                elif record:
                    file.made = record.made
        if redone := [f"{count:,} ({cause})" for cause, count in causes.items() if count]:
            log.info("Masks to redo: %s.", ", ".join(redone))
        return work

    def find_obsolete(self, files: list[MaskFile], prune: bool) -> list[str]:
        """The files to remove: of masks that now fail, and with `prune` those no longer listed."""
        wanted = {file.name for file in files if file.made is None}
        failed = {f.name for f in files if f.made and f.made.failure} - wanted
        gone = self._known - wanted - failed
        if gone and not prune:
            self._report_leftovers(gone)
        return sorted((self._known & failed) | (gone if prune else set()))

    def sweep(self) -> None:
        for folder in {name.rpartition("/")[0] for name in self._journal.unfinished}:
            self._destination.disk.sweep(self._path(folder))

    def remove(self, names: list[str]) -> None:
        for name in names:
            self._destination.disk.remove(self._path(name))
            self._journal.drop(name)

    def begin(self, batch: Sequence[Work]) -> None:
        self._journal.begin(work.name for work in batch)

    def record(self, work: Work, made: Made) -> None:
        if made.failure and work.name in self._known:
            self._destination.disk.remove(self._path(work.name))
        record = Record(self._settings, _stamp(work), self._is_pseudonymous, made)
        self._journal.put(work.name, msgspec.json.encode(record))

    def _why_redo(self, file: MaskFile, record: Record | None) -> str:
        if record is None or file.name in self._journal.unfinished:
            return "interrupted, or found bad by verify"
        if record.settings != self._settings or record.is_pseudonymous != self._is_pseudonymous:
            return "other settings"
        if record.inputs != _stamp(file.work()):
            return "other runs or size"
        if record.made.failure:
            return "failed before" if record.made.failure.reason in _PASSING else ""
        folder, _, name = file.name.rpartition("/")
        return "" if name in self._listing(folder) else "file missing"

    def _report_leftovers(self, names: set[str]) -> None:
        records = [read_record(self._journal.entries.get(name)) for name in names]
        folder = self._destination.locate("masks")
        if self._is_pseudonymous and not all(r and r.is_pseudonymous for r in records):
            raise UsageError(
                f"{folder} holds masks from an earlier run that may be named by original ids. "
                "Give --prune to remove them, or another --out."
            )
        if count := sum(not (record and record.made.failure) for record in records):
            log.warning(
                "%s still holds %s masks of an earlier table or layout, which masks.csv does not "
                "list. --prune removes them.",
                *(folder, f"{count:,}"),
            )

    def _path(self, name: str) -> str:
        return self._destination.path(f"masks/{name}".rstrip("/"))


def _stamp(value: object) -> str:
    return digest(msgspec.json.encode(value))
