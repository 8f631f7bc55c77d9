"""The journal of a conversion, as records: what is done, and what must be done again and why.

Keys are sources' names. Those that start with `/`, as no source does, are stacks, runs and tables.
"""

from collections.abc import Iterator

from msgspec import json

from medprep.conversion.request import DATASET, PART, Request, output_name
from medprep.conversion.salvage import Salvage
from medprep.records import (
    Output,
    Record,
    RunRecord,
    StackRecord,
    decode_record,
    decode_run,
    decode_stack,
    encode,
)
from medprep.sources.tree import Source
from medprep.store.destination import Destination
from medprep.store.journal import Journal

STACK, RUN = "/stack/", "/run/"  # followed by a name, and a shard
MANIFEST, CONCLUSION, JOINED, JOINED_STACKS = "/manifest", "/conclusion", "/joined", "/groups"


def read_records(destination: Destination) -> Iterator[Record]:
    """What `convert` recorded of each source of an output, in no set order."""
    return records_in(Journal(destination, "convert"))


def records_in(journal: Journal) -> Iterator[Record]:
    return (decode_record(v) for key, v in list(journal.entries.items()) if key[0] != "/")


def stacks_in(journal: Journal) -> Iterator[tuple[str, StackRecord]]:
    for key in [key for key in journal.entries if key.startswith(STACK)]:
        yield key.removeprefix(STACK), decode_stack(journal.entries[key])


def runs_in(journal: Journal) -> dict[str, RunRecord]:
    """By shard; blank for a run without shards."""
    keys = (key for key in journal.entries if key.startswith(RUN))
    return {key.removeprefix(RUN): decode_run(journal.entries[key]) for key in keys}


def joined_stacks(journal: Journal) -> dict[str, str]:
    """The key of each stack in the single HDF5 file."""
    if JOINED in journal.entries and not json.decode(journal.entries[JOINED])[3]:
        return {}
    return dict(json.decode(journal.entries.get(JOINED_STACKS, b"{}")))


class State:
    def __init__(self, journal: Journal, request: Request, force: bool = False) -> None:
        self.journal, self._request, self._force = journal, request, force
        self.had_records = bool(journal.unfinished) or any(k[0] != "/" for k in journal.entries)
        self._exists = request.destination.disk.census()
        self._joined = joined_stacks(journal) if self._has(DATASET) else {}
        self._salvage = Salvage(journal, request.destination, self._has)

    def take_over(self, source: Source) -> None:
        """Before anything else is asked about a source: make its record fit for this run."""
        if source.name in self.journal.unfinished:
            self._salvage.source(source)
        if source.crowded or source.stem != source.name:
            self._vacate(source)

    def salvage_the_rest(self) -> None:
        """What a killed run began, and no later one came to. No shard may be running."""
        for key in sorted(self.journal.unfinished):
            if key.startswith(STACK):
                self._salvage.stack(key, key.removeprefix(STACK))
            else:
                self._salvage.source(Source(key, key, key))

    def get(self, name: str) -> Record | None:
        entry = self.journal.entries.get(name)
        return decode_record(entry) if entry else None

    def trusted(self, name: str) -> Record | None:
        """The record, with a blank key on each output that may not be as it says."""
        if record := self.get(name):
            self._doubt(record.outputs)
        return record

    def trusted_stack(self, name: str) -> StackRecord | None:
        if STACK + name in self.journal.unfinished:
            self._salvage.stack(STACK + name, name)
        entry = self.journal.entries.get(STACK + name)
        record = decode_stack(entry) if entry else None
        if record:
            self._doubt(record.outputs, self._joined.get(name))
        return record

    def knows_header(self, source: Source, record: Record | None) -> bool:
        if record is None or self._force or (record.status == "failed" and not record.image):
            return False
        return record.stamp == source.stamp and record.asked == self._request.asked

    def why_due(self, source: Source, record: Record | None, made: str) -> str:
        """Why a source has to go to a worker, given its `trusted` record; blank if it need not."""
        if record is None:
            return "new"
        if self._force:
            return "of --force"
        if not record.stamp or source.name in self.journal.unfinished:
            return "a run was interrupted"
        if record.stamp != source.stamp:
            return "the source changed"
        if record.status == "failed":
            return "it failed before"
        if record.asked != self._request.asked:
            return "the settings or the selection changed"
        if record.status == "skipped":
            return ""
        if record.made != made:
            return "its box changed" if record.made else "new"
        return "" if self.all_hold(record.outputs) else "an output is missing or failed `verify`"

    def all_hold(self, outputs: list[Output]) -> bool:
        return all(output.key for output in outputs if output.format in self._request.formats)

    def put(self, name: str, entry: bytes) -> None:
        """Store a source's new record, and remove the files that it has given up."""
        before = self.journal.entries.get(name)
        if before == entry and name not in self.journal.unfinished:
            return
        if before and (old := decode_record(before)).outputs:
            record, destination = decode_record(entry), self._request.destination
            if record.reason != "excluded" and not record.is_placed:
                # A stale image must not pass for that of a source which now gives none.
                record.outputs = [
                    o for o in record.outputs if o.format not in self._request.formats
                ]
                entry = encode(record)
            for gone in {o.name for o in old.outputs} - {o.name for o in record.outputs}:
                destination.disk.remove(destination.path(gone))
        self.journal.put(name, entry)

    def _vacate(self, source: Source) -> None:
        """A new sibling may have taken the names of its outputs, and is about to write there."""
        record = self.get(source.name)
        if record is None:
            return
        destination, kept = self._request.destination, []
        for output in record.outputs:
            if output.name in (output_name(source, output.format, output.frame, n) for n in (1, 2)):
                kept.append(output)
            else:
                destination.disk.remove(destination.path(output.name))
        if len(kept) < len(record.outputs):
            record.outputs, record.asked = kept, ""
            self.journal.put(source.name, encode(record))

    def _doubt(self, outputs: list[Output], joined_key: str | None = None) -> None:
        for output in outputs:
            if output.format in self._request.formats:
                is_joined = output.format == PART and output.key == joined_key
                if self._force or not (is_joined or self._has(output.name)):
                    output.key = ""

    def _has(self, name: str) -> bool:
        return self._exists(self._request.destination.path(name))
