"""`medprep boxes`: boxes and points from source pixels to converted images, and back."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from medprep.errors import InputError, UsageError
from medprep.imaging.placement import Box, Placement
from medprep.privacy.identifiers import SHORT_NUMBER, UID, disguiser, is_identifying
from medprep.privacy.keys import read_key
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.store.cells import path_cell, write_csv
from medprep.store.destination import Destination, Location
from medprep.summary import Summary, Tally
from medprep.tables.box_table import SPACE_COLUMN, BoxRow, BoxTable, Corners, read_boxes
from medprep.tables.converted import Finder, source_size, status_for
from medprep.tables.manifest import IDENTITY_COLUMNS
from medprep.tables.matching import Image, Matching, without_extension

log = logging.getLogger(__name__)

_ADDED_COLUMNS = ("source", "frame", "status", "reason", "message", "notes", SPACE_COLUMN)


class _Moved(NamedTuple):
    image: Image | None = None
    frame: str = ""
    corners: Corners | None = None
    is_clipped: bool = False
    problem: InputError | None = None


def boxes(
    table: Location,
    images: Location,
    *,
    inverse: bool = False,
    id_column: str | Sequence[str] = (),
    key_file: Location | None = None,
    out: Location | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Summary:
    """Write `boxes.csv`: the table's rows, moved onto the images of the manifest `images`."""
    if inverse or out is not None:  # predictions do not replace the labels beside the manifest
        destination = Destination.for_input(table, out, table=True)
    else:
        destination = Destination.of_table(images)
    if Path(destination.locate("boxes.csv")).resolve() == Path(table).resolve():
        raise UsageError(f"The output would replace the input, {table}. Choose another --out.")
    pseudonyms = read_key(key_file, destination) if key_file else None
    given = read_boxes(table, [id_column] if isinstance(id_column, str) else id_column)
    space = "source" if inverse else "converted"
    if given.space == space:
        remedy = "Leave out --inverse." if inverse else "--inverse moves them back."
        raise UsageError(f"The boxes of {table} are on the {space} images already. {remedy}")
    finder = Finder(images, (row.id for row in given.rows), pseudonyms)
    moved = [_move_row(row, finder, inverse) for row in given.rows]
    disguises = _find_disguises(given, moved, finder.matching, pseudonyms) if pseudonyms else {}

    columns, places = _with_added_columns(given)
    rows, tally = [], Tally()
    for row, cells, result in zip(given.rows, given.table.rows, moved, strict=True):
        for column, disguise in disguises.items():
            cells[column] = disguise(cells[column].strip())
        if row.corners or row.problem:
            numbers = list(map(_digits, given.cells(result.corners))) if result.corners else []
            for column, number in zip(given.coordinate_columns, numbers or [""] * 4, strict=False):
                cells[column] = number
        cells += [""] * (len(columns) - len(cells))
        added = (*_account(row, result, tally), space)
        for place, cell in zip(places, added, strict=True):
            cells[place] = cell
        rows.append(cells)
    summary = tally.summary()
    if not dry_run:
        with destination.publishing("boxes.csv") as scratch:
            write_csv(scratch, columns, rows)
        destination.disk.flush()
        summary.outputs.append(destination.locate("boxes.csv"))
    return summary


def _move_row(row: BoxRow, finder: Finder, inverse: bool) -> _Moved:
    result = _Moved(frame=row.frame)
    try:
        if row.problem:
            raise InputError("bad-box", row.problem)
        image, *others = finder.frames(row.id, row.frame)
        placement = Placement.from_row(image)
        result = _Moved(image, "" if others else image["frame"])
        if row.corners is None:
            return result
        if any(Placement.from_row(other) != placement for other in others):
            raise InputError("ambiguous", "its file's frames differ; add a `frame` column")
        rows, columns = source_size(image)
        back = placement.inverse(rows, columns)
        corners = row.corners.moved(back) if inverse else row.corners
        # In source pixels: what the crop keeps, less what the output's edges cut.
        top, left, bottom, right = placement.crop or Box(0, 0, rows, columns)
        edges = Corners(0, 0, placement.width, placement.height).moved(back)
        seen = _clip(_clip(corners, Corners(left, top, right, bottom)), edges)
        is_clipped = any(abs(a - b) > 1e-3 for a, b in zip(seen, corners, strict=True))
        return result._replace(
            corners=seen if inverse else seen.moved(placement), is_clipped=is_clipped
        )
    except InputError as error:
        return result._replace(problem=error)


def _clip(box: Corners, to: Corners) -> Corners:
    limits = (to[::2], to[1::2]) * 2
    clipped = Corners(*(min(max(v, low), high) for v, (low, high) in zip(box, limits, strict=True)))
    for axis in (0, 1):
        has_collapsed = clipped[axis + 2] - clipped[axis] < 1e-9
        shift = max(abs(clipped[end] - box[end]) for end in (axis, axis + 2))
        if has_collapsed and shift > 1e-3:
            raise InputError("outside", "it lies outside the part of the image that is kept")
    return clipped


def _digits(number: float) -> str:
    return f"{round(number, 6) + 0.0:.6f}".rstrip("0").rstrip(".")


def _account(row: BoxRow, result: _Moved, tally: Tally) -> tuple[str, ...]:
    """Count a row, and give its added cells."""
    name, source = f"line {row.line}", path_cell(result.image["source"]) if result.image else ""
    if problem := result.problem:
        status = status_for(problem.reason)
        tally.count(name, status, problem.reason, problem.message.removeprefix(f"{name}: "))
        return source, result.frame, status, problem.reason, problem.message, ""
    tally.count(name, "ok")
    if result.is_clipped:
        tally.note(name, "clipped", "it was cut to the part of the image that is kept")
    return source, result.frame, "ok", "", "", "clipped" if result.is_clipped else ""


def _with_added_columns(given: BoxTable) -> tuple[list[str], list[int]]:
    """All columns, and the places of the added ones. A user's column of that name is kept."""
    columns, places = list(given.table.columns), []
    for name in _ADDED_COLUMNS:
        place = given.table.find(f"medprep_{name}", name)
        if place is None or not (given.space or name == "frame"):
            columns.append(name if place is None else f"medprep_{name}")
            place = len(columns) - 1
        places.append(place)
    return columns, places


def _find_disguises(
    given: BoxTable, moved: list[_Moved], matching: Matching, pseudonyms: Pseudonyms
) -> dict[int, Callable[[str], str]]:
    """The columns that hold identifiers, each with what turns a cell into its pseudonym."""
    disguises: dict[int, Callable[[str], str]] = {}
    known = [_identifiers(result.image) if result.image else set() for result in moved]
    for column, name in enumerate(given.table.columns):
        if column in given.coordinate_columns or column == given.table.find("frame"):
            continue
        cells = [cell.strip() for cell in given.table.column(column)]
        pairs = [(cell, ids) for cell, ids in zip(cells, known, strict=True) if cell and ids]
        naming = sum(not ids.isdisjoint(_forms(cell, pseudonyms)) for cell, ids in pairs)
        are_labels = all(SHORT_NUMBER.fullmatch(cell) for cell in cells if cell)
        if [column] == given.id_columns:
            disguises[column] = matching.public
        elif (
            (naming * 2 > len(pairs) and not are_labels)
            or is_identifying(name)
            or any(map(UID.fullmatch, cells))
            or column in given.id_columns
        ):
            disguises[column] = disguiser(name, pseudonyms)
    hidden = ", ".join(f"'{given.table.columns[column]}'" for column in disguises)
    log.warning("Pseudonyms replace %s. Other columns are copied: check them for names.", hidden)
    return disguises


def _identifiers(image: Image) -> set[str]:
    parts = without_extension(image["source"]).split("/")
    return {*parts, *(image.get(column, "") for column in IDENTITY_COLUMNS)}


def _forms(cell: str, pseudonyms: Pseudonyms) -> set[str]:
    last = without_extension(re.split(r"[/\\]", cell)[-1])
    return {pseudonyms.id(cell), pseudonyms.uid(cell), pseudonyms.id(last)} - {""}
