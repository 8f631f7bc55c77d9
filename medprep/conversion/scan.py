"""`medprep scan`: what is in a tree, from headers alone."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from medprep.conversion.catalogue import Catalogue, Series
from medprep.conversion.finishing import refuse_nothing
from medprep.conversion.housekeeping import refuse_originals
from medprep.conversion.manifest import identity_cells
from medprep.conversion.request import Request
from medprep.conversion.selection import Exclusions
from medprep.conversion.session import Session
from medprep.conversion.sourcing import open_key, output_of, walk
from medprep.conversion.state import State
from medprep.dicom.dictionary import parse_tag
from medprep.imaging.stacks import Stack, measure_spacing, series_name
from medprep.notes import NOTES
from medprep.privacy.keys import Originals
from medprep.recipe import Recipe
from medprep.records import Record
from medprep.runner.pool import Pool
from medprep.sources.kinds import open_tree
from medprep.store.cells import path_cell, text_cell, write_csv
from medprep.store.destination import Destination, Location
from medprep.store.disk import Disk
from medprep.store.journal import Journal
from medprep.store.lock import lock
from medprep.summary import Progress, Summary, Tally
from medprep.tables.manifest import HEADER_COLUMNS

INDEX_COLUMNS = (
    *("source", "status", "reason", "message", "notes", "bytes", *HEADER_COLUMNS),
    *("frames", "TransferSyntaxUID", "series", "stack", "slice"),
)
STACK_COLUMNS = (
    *("stack", "slices", "notes", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality"),
    *("Rows", "Columns", "spacing_z", "spacing_y", "spacing_x", "first_source"),
)
_OF_FILES_AND_STACKS = {"localizer", "secondary", "burned-in"}
Row = Sequence[object]


def scan(
    src: Location,
    *,
    out: Location | None = None,
    tag: Iterable[str] = (),
    input: str = "dicom",
    privacy: str = "scrub",
    key_file: Location | None = None,
    force: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write `index.csv`, a row a file, and `stacks.csv`, a row a stack. No pixel is decoded.

    >>> scan("train_images", tag=["SeriesDescription"]).details["stacks"]  # doctest: +SKIP
    2019
    """
    recipe = Recipe(input=input, privacy=privacy, allow_burned_in=True)
    recipe.check_key(key_file is not None)
    tags = tuple(
        t for t in dict.fromkeys([tag] if isinstance(tag, str) else tag) if t not in INDEX_COLUMNS
    )
    for typed in tags:
        parse_tag(typed, "--tag")
    tree, destination = open_tree(src), output_of(src, out, "scan")
    if key_file is None and not dry_run:
        refuse_originals(destination)
    pseudonyms = open_key(key_file, destination, dry_run)
    with ExitStack() as held:
        if dry_run:
            destination = Destination(Disk(held.enter_context(tempfile.TemporaryDirectory())))
        request = Request(tree, destination, recipe, pseudonyms, tags=tags)
        sources = walk(request, src)
        destination.claim("index.csv", "stacks.csv")
        held.enter_context(lock(destination, "scan"))
        destination.disk.sweep("")
        journal = held.enter_context(Journal(destination, "scan"))
        originals = Originals(key_file) if key_file and not dry_run else None
        pool = held.enter_context(Pool(jobs, timeout))
        session = Session(request, State(journal, request, force), pool, originals, progress)
        sizes: dict[str, int] = {}
        measured = (source for source in sources if sizes.setdefault(source.name, source.size) >= 0)
        unread = session.read_headers(session.admit(measured, Exclusions(None, src)))
        if originals:
            originals.save()
        for name in (gone := journal.entries.keys() - sizes.keys()):
            journal.drop(name)
        if gone or session.causes:
            journal.compact()  # so that no name, and no --tag, outlives the tables that showed it
        summary = _Tables(session, sizes).write(destination)
    summary.unchanged = unread
    summary.outputs = (
        [] if dry_run else [destination.locate(n) for n in ("index.csv", "stacks.csv")]
    )
    refuse_nothing(summary, src)
    return summary


class _Place(NamedTuple):
    stack: str
    slice: int


class _Tables:
    def __init__(self, session: Session, sizes: dict[str, int]) -> None:
        self._session, self._sizes = session, sizes
        self._catalogue = Catalogue(session.sources, session.state.get)
        self._places: dict[str, _Place] = {}  # of each file's first frame
        self._tally = Tally()
        self._stack_notes = Tally()
        self._ids: defaultdict[str, set[str]] = defaultdict(set)
        self._kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def write(self, destination: Destination) -> Summary:
        with destination.updating("stacks.csv") as scratch:
            rows = (self._stack_row(s, stack) for s in self._catalogue for stack in s.stacks)
            write_csv(scratch, STACK_COLUMNS, rows)
        with destination.updating("index.csv") as scratch:
            write_csv(scratch, (*INDEX_COLUMNS, *self._session.request.tags), self._index_rows())
        summary = self._tally.summary()
        summary.details = {
            **{name: len(self._ids[name] - {""}) for name in ("patients", "studies", "stacks")},
            **{
                name: dict(self._kinds[name].most_common())
                for name in ("modalities", "syntaxes", "sizes")
            },
            "stack_findings": self._stack_notes.summary().findings,
        }
        return summary

    def _stack_row(self, series: Series, stack: Stack) -> Row:
        first, sources = stack.members[0], {member.source for member in stack.members}
        spacing = measure_spacing([member.plane for member in stack.members])
        notes = stack.notes | spacing.notes | ({"incomplete"} if series.incomplete else set())
        for code in sorted(notes):
            self._stack_notes.note(stack.name, code, NOTES[code].meaning)
        notes |= _OF_FILES_AND_STACKS & {n for name in sources for n in series.records[name].notes}
        notes |= {"duplicate-uid"} if sources & self._catalogue.duplicates else set()
        for place, member in enumerate(stack.members):
            if member.frame == 0:
                self._places[member.source] = _Place(stack.name, place)
        self._ids["stacks"].add(stack.name)
        patient, study, series_uid, _, modality, _, rows, columns = identity_cells(first.image)
        return (
            *(path_cell(stack.name), len(stack.members), ";".join(sorted(notes))),
            *(patient, study, series_uid, modality, rows, columns),
            spacing.between and round(spacing.between, 6),
            *(first.plane.spacing or (None, None)),
            path_cell(first.source),
        )

    def _index_rows(self) -> Iterator[Row]:
        for name in sorted(self._sizes):
            record = self._session.state.get(name)
            assert record is not None
            notes = {
                *record.notes,
                *(["duplicate-uid"] if name in self._catalogue.duplicates else []),
            }
            self._tally.count(name, record.status, record.reason, record.message)
            for code in sorted(notes):
                self._tally.note(name, code, NOTES[code].meaning)
            yield (
                *(path_cell(name), record.status, record.reason, text_cell(record.message)),
                *(";".join(sorted(notes)), self._sizes[name]),
                *self._image_cells(record),
                *(_tag_cell(record.tags.get(typed, "")) for typed in self._session.request.tags),
            )

    def _image_cells(self, record: Record) -> Row:
        if (image := record.image) is None:
            return [None] * (len(HEADER_COLUMNS) + 5)
        self._ids["patients"].add(image.patient)
        self._ids["studies"].add(image.study)
        self._kinds["modalities"][image.modality or "unknown"] += 1
        self._kinds["syntaxes"][image.syntax] += 1
        self._kinds["sizes"][f"{image.rows}x{image.columns}"] += 1
        stack, place = self._places[record.source]
        return (
            *(*identity_cells(image), len(image.planes), text_cell(image.syntax)),
            *(path_cell(series_name(record.source, image)), path_cell(stack), place),
        )


def _tag_cell(text: str) -> str:
    """A negative number is no formula, and must stay a number."""
    return text if re.fullmatch(r"-[0-9.]+(e[-+]?[0-9]+)?", text) else text_cell(text)
