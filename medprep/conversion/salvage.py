"""Work that a killed run began: what it left on disk enters the records, as not to be trusted.

From there on it is redone, pointed out or pruned like any other output, whatever the next run asks.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from medprep.conversion.request import output_name, volume_name
from medprep.recipe import FRAME_FORMATS, STACK_FORMATS
from medprep.records import Output, Record, StackRecord, decode_record, decode_stack, encode
from medprep.sources.tree import Source
from medprep.store.destination import Destination, digest_stream
from medprep.store.journal import Journal

_LONGEST_GAP = 16  # threads finish frames out of order

Found = tuple[str, str, int]  # a name, its format and its frame


class Salvage:
    def __init__(
        self, journal: Journal, destination: Destination, has: Callable[[str], bool]
    ) -> None:
        self._journal, self._destination, self._has = journal, destination, has

    def source(self, source: Source) -> None:
        entry = self._journal.entries.get(source.name)
        record = decode_record(entry) if entry else Record(source.name, "", "")
        found = self._files_of(source, frames=len(record.image.planes) if record.image else 0)
        record.stamp, record.outputs = "", self._doubted(record.outputs, found)
        self._store(source.name, record)

    def stack(self, key: str, name: str) -> None:
        entry = self._journal.entries.get(key)
        record = decode_stack(entry) if entry else StackRecord("", [], [])
        found = ((volume_name(name, f, ""), f, 0) for f in STACK_FORMATS if f in self._claimed)
        record.made, record.outputs = "", self._doubted(record.outputs, found)
        self._store(key, record)

    def _store(self, key: str, record: Record | StackRecord) -> None:
        if record.outputs:
            self._journal.put(key, encode(record))
        else:
            self._journal.drop(key)

    @cached_property
    def _claimed(self) -> list[str]:
        return [f for f in (*FRAME_FORMATS, *STACK_FORMATS, "json") if self._destination.owns(f)]

    def _files_of(self, source: Source, frames: int) -> Iterator[Found]:
        for format in (f for f in self._claimed if f not in STACK_FORMATS):
            yield output_name(source, format), format, 0
            frame, end = 0, max(frames, _LONGEST_GAP)
            while format != "json" and frame < end:
                name = output_name(source, format, frame, frames=2)
                is_siblings = f"{source.name}.{frame:04}" in self._journal.entries
                if self._has(name) and (source.crowded or not is_siblings):
                    yield name, format, frame
                    end = max(end, frame + _LONGEST_GAP)
                frame += 1

    def _doubted(self, recorded: list[Output], found: Iterable[Found]) -> list[Output]:
        outputs = {output.name: replace(output, key="") for output in recorded}
        disk = self._destination.disk
        for name, format, frame in found:
            if self._has(name):
                with suppress(OSError), disk.open(self._destination.path(name)) as file:
                    outputs[name] = Output(name, format, frame, "", *digest_stream(file))
        return list(outputs.values())
