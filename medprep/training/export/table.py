"""An export's table: a row for every input, with its name in the export and what became of it."""

from collections.abc import Iterator

from medprep.codes import SAMPLE_CODES
from medprep.converted import Converted
from medprep.store.cells import path_cell, text_cell
from medprep.store.records import Failure
from medprep.summary import Summary, Tally
from medprep.tables import Manifest, ManifestRow
from medprep.training.export.exporter import Entry, Exporter

_SHOWN = ("source", "frame", "status", "message", "PatientID", "StudyInstanceUID", "stack", "slice")


class ExportTable:
    """The rows of `samples.csv` or `cases.csv`. It shows the entries as they are when asked."""

    def __init__(self, exporter: Exporter, images: Converted, entries: list[Entry]) -> None:
        self._samples, self._entries = exporter.samples, entries
        # A copy of what is shown, so that the rest of a large manifest can be freed.
        shown = images.cells.filter([*_SHOWN, exporter.samples.reader.format])
        self._images = Manifest(shown.copy(), images.location)
        self._by_stack = exporter.by_stack
        origin = ["other_stacks"] if self._by_stack else ["slice", "source", "frame"]
        self.columns = [
            *(exporter.name_column, "PatientID", "StudyInstanceUID", "stack", *origin),
            *("part", "file", "status", "reason", "message", "notes"),
        ]

    def rows(self) -> Iterator[list[str]]:
        for row, entry in self._inputs():
            if self._by_stack:
                others = (self._samples.sources[index] for index in entry.samples[1:])
                origin = [path_cell("|".join(others))]
            else:
                origin = [row.get("slice", ""), path_cell(row.source), row.get("frame", "")]
            status, reason, message = _outcome(entry)
            yield [
                *(entry.name, text_cell(row.patient), text_cell(row.study), path_cell(row.stack)),
                *(*origin, entry.part, "" if entry.failure else entry.file, status, reason),
                *(text_cell(message or "; ".join(entry.notes.values())), ";".join(entry.notes)),
            ]

    def summary(self) -> Summary:
        tally = Tally(SAMPLE_CODES)
        for row, entry in self._inputs():
            name = (row.stack or row.source) if self._by_stack else (row.source or row.stack)
            tally.count(name, *_outcome(entry))
            for code, message in entry.notes.items():
                tally.note(name, code, message)
        return tally.summary()

    def _inputs(self) -> Iterator[tuple[ManifestRow, Entry]]:
        """Yield each entry with its first row, and then what `convert` gave no image for."""
        samples, images = self._samples, self._images
        for entry in self._entries:
            yield images[samples.places[entry.samples[0]][0]], entry
        format = samples.reader.format
        seen = {samples.sources[i] for i in range(len(samples))} if self._by_stack else set()
        for row in images:
            is_lacking = row.status == "failed" or (row.is_converted and not row.path(format))
            if is_lacking and row.stack not in seen:
                seen.update([row.stack] if self._by_stack and row.stack else [])
                cause = f"{row.source}: {row.get('message') or f'it has no {format} file'}"
                yield row, Entry("", [], "", failure=Failure("not-converted", cause))


def _outcome(entry: Entry) -> tuple[str, str, str]:
    """Return a row's status, reason and message."""
    if entry.failure is None:
        return "ok", "", ""
    reason = entry.failure.reason
    return SAMPLE_CODES.status(reason), reason, entry.failure.message
