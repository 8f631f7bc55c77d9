"""Writes the manifest and sums up the run, from the records alone."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from medprep.conversion.catalogue import Catalogue, Lookup
from medprep.conversion.request import DATASET, PART, Request
from medprep.conversion.state import STACK
from medprep.imaging.stacks import measure_spacing
from medprep.notes import NOTES
from medprep.records import Image, Record, Slice, Vector, decode_stack
from medprep.store.cells import path_cell, text_cell
from medprep.store.journal import Journal
from medprep.summary import Tally
from medprep.tables.manifest import HEADER_COLUMNS, OUTCOME_COLUMNS, PLACE_COLUMNS
from medprep.windows import plain_number

Row = Sequence[object]


class StackFacts(NamedTuple):
    name: str
    notes: frozenset[str]
    files: dict[str, str]  # the name of its output in each format


class Manifest:
    def __init__(
        self, request: Request, sources: list[tuple[str, str]], lookup: Lookup, journal: Journal
    ) -> None:
        self._request, self._lookup = request, lookup
        self._names = sorted(name for name, _ in sources)
        self._outputs = request.recipe.outputs
        self.columns = (*OUTCOME_COLUMNS, *self._outputs, *HEADER_COLUMNS, *PLACE_COLUMNS)
        self.tally = Tally()
        self.stacks: set[str] = set()
        self._places: dict[tuple[str, int], tuple[StackFacts, int | None]] = {}
        catalogue = Catalogue(sources, lookup)
        self._duplicates = catalogue.duplicates
        for series in catalogue:
            for stack in series.stacks:
                placed = [m for m in stack.members if series.records[m.source].is_placed]
                notes = stack.notes | measure_spacing([member.plane for member in placed]).notes
                if series.incomplete or len(placed) < len(stack.members):
                    notes.add("incomplete")
                facts = self._facts(stack.name, notes, journal)
                self._places.update({(m.source, m.frame): (facts, None) for m in stack.members})
                self._places.update({(m.source, m.frame): (facts, n) for n, m in enumerate(placed)})
                self.stacks.update([stack.name] if placed else [])

    def rows(self) -> Iterator[Row]:
        """Going through them fills `tally`."""
        for name in self._names:
            record = self._lookup(name)
            assert record is not None
            self.tally.count(name, record.status, record.reason, record.message)
            notes = {*record.notes, *(["duplicate-uid"] if name in self._duplicates else [])}
            if record.is_placed and record.slices:
                yield from self._slice_rows(record, notes)
            else:
                yield self._bare_row(record, notes)
            for code in sorted(notes) if record.reason != "excluded" else ():
                self.tally.note(name, code, NOTES[code].meaning)

    def _facts(self, name: str, notes: set[str], journal: Journal) -> StackFacts:
        files: dict[str, str] = {}
        if self._request.recipe.stack_formats and (entry := journal.entries.get(STACK + name)):
            record = decode_stack(entry)
            notes.update(record.notes if "nifti" in self._outputs else ())
            for output in record.outputs:
                if output.format in self._request.formats:
                    files |= (
                        {"h5": DATASET} if output.format == PART else {output.format: output.name}
                    )
        return StackFacts(name, frozenset(notes), files)

    def _slice_rows(self, record: Record, all_notes: set[str]) -> Iterator[Row]:
        image, lead = record.image, self._request.destination.lead
        assert image is not None
        files = {(output.format, output.frame): output for output in record.outputs}
        header = files.get(("json", 0)) if "json" in self._outputs else None
        own_notes = all_notes.union(header.notes if header else ())
        source, message, identity = (
            path_cell(record.source),
            text_cell(record.message),
            identity_cells(image),
        )
        for one in record.slices:
            stack, place = self._places[record.source, one.frame]
            notes = own_notes.union(one.notes, stack.notes)
            all_notes |= notes
            paths = []
            for format in self._outputs:
                output = header if format == "json" else files.get((format, one.frame))
                name = output.name if output else stack.files.get(format)
                paths.append(name and path_cell(lead + name))
            yield (
                *(
                    source,
                    one.frame,
                    record.status,
                    record.reason,
                    message,
                    ";".join(sorted(notes)),
                ),
                *paths,
                *identity,
                path_cell(stack.name),
                place if one.place is None else one.place,
                *_geometry(one, image),
            )

    def _bare_row(self, record: Record, notes: set[str]) -> Row:
        stack, _ = self._places.get((record.source, 0), (None, None))
        # An excluded file is accounted for, but nothing of it enters the data set.
        image = record.image if record.reason != "excluded" else None
        return (
            *(path_cell(record.source), None, record.status, record.reason),
            *(text_cell(record.message), ";".join(sorted(notes))),
            *[None] * len(self._outputs),
            *(identity_cells(image) if image else [None] * len(HEADER_COLUMNS)),
            stack and path_cell(stack.name),
            *[None] * (len(PLACE_COLUMNS) - 1),
        )


def identity_cells(image: Image) -> Row:
    texts = image.patient, image.study, image.series, image.instance, image.modality
    return (*map(text_cell, texts), image.number, image.rows, image.columns)


def _geometry(one: Slice, image: Image) -> Row:
    return (
        *_cells(one.size, one.mapping, image.planes[one.frame].spacing, one.crop),
        "1" * image.colour,
    )


@lru_cache(maxsize=256)
def _cells(size: Vector, mapping: Vector, spacing: Vector | None, crop: Vector | None) -> Row:
    millimetres = [round(s / scale, 9) for s, scale in zip(spacing or (), mapping, strict=False)]
    numbers = (*size, *(millimetres or (None, None)), *mapping, *(crop or [None] * 4))
    return ["" if number is None else str(plain_number(number)) for number in numbers]
