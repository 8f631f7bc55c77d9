"""Tables of boxes and points."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medprep.errors import InputError, UsageError
from medprep.imaging.placement import Placement
from medprep.tables import Table, read_table
from medprep.tables.ids import find_id_column

log = logging.getLogger(__name__)

SPACE_COLUMN = "pixels_of"

# Corners come first: beside them, `width` and `height` are the image's.
_FORMS = (
    ("corners", ("x_min", "y_min", "x_max", "y_max")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", ("x1", "y1", "x2", "y2")),
    ("extent", ("x", "y", "w", "h")),
    ("extent", ("x", "y", "width", "height")),
    ("extent", ("x_min", "y_min", "width", "height")),
    ("extent", ("left", "top", "width", "height")),
    ("extent", ("Bbox [x", "y", "w", "h]")),  # NIH ChestX-ray14
    ("point", ("x", "y")),
)
_BLANKS = {"", "na", "n/a", "nan", "none", "null", "-"}
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


class Corners(NamedTuple):
    """In pixels, with pixel edges at whole numbers. A point has no extent."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float

    def moved(self, by: Placement) -> "Corners":
        x_min, x_max = (x * by.scale_x + by.offset_x for x in self[::2])
        y_min, y_max = (y * by.scale_y + by.offset_y for y in self[1::2])
        return Corners(x_min, y_min, x_max, y_max)


class BoxRow(NamedTuple):
    id: str
    line: int
    corners: Corners | None
    """None for a row with blank coordinates, and for one with a `problem`."""
    problem: str = ""
    frame: str = ""
    """As typed, where the table has a `frame` column."""


@dataclass(frozen=True)
class BoxTable:
    table: Table
    form: str  # corners, extent or point
    id_columns: list[int]
    coordinate_columns: list[int]
    rows: list[BoxRow]
    """One for each row of `table`."""

    @property
    def space(self) -> str:
        """`converted` or `source` for a table that `medprep boxes` wrote, else blank."""
        column = self.table.find(SPACE_COLUMN)
        return self.table.rows[0][column] if column is not None and self.rows else ""

    def cells(self, corners: Corners) -> list[float]:
        """What a box puts in the `coordinate_columns`."""
        x, y, x_max, y_max = corners
        if self.form == "extent":
            return [x, y, x_max - x, y_max - y]
        return [x, y] if self.form == "point" else [x, y, x_max, y_max]


def read_boxes(path: str | os.PathLike[str], id_columns: Sequence[str] = ()) -> BoxTable:
    """Several `id_columns` are joined into a path, such as `study/series/instance`."""
    table = read_table(path)
    form, coordinates = _find_form(table)
    ids = [table.require(name, "--id-column") for name in id_columns]
    ids = ids or [find_id_column(table, coordinates)]
    frame = table.find("frame")
    typed = (cell for column in coordinates for cell in table.column(column))
    has_commas = any("," in cell and not _THOUSANDS.fullmatch(cell.strip()) for cell in typed)
    mark = "," if has_commas else "."
    rows = []
    for line, cells in zip(table.lines, table.rows, strict=True):
        try:
            corners, problem = _corners([cells[c] for c in coordinates], form, mark), ""
        except InputError as error:
            corners, problem = None, f"line {line}: {error}"
        table_id = "/".join(cells[column].strip() for column in ids)
        rows.append(BoxRow(table_id, line, corners, problem, "" if frame is None else cells[frame]))
    if 0 < max((max(row.corners) for row in rows if row.corners), default=0) <= 1:
        log.warning("%s: no coordinate is above 1. They are read as pixels, not fractions.", path)
    return BoxTable(table, form, ids, coordinates, rows)


def _find_form(table: Table) -> tuple[str, list[int]]:
    for form, names in _FORMS:
        columns = [column for name in names if (column := table.find(name)) is not None]
        half_a_box = form == "point" and table.find("width", "height", "w", "h") is not None
        if len(columns) == len(names) and not half_a_box:
            return form, columns
    raise UsageError(
        f"{table.path} has no boxes: name their columns x,y,width,height or "
        f"x_min,y_min,x_max,y_max, or x,y for points. {table.listing()}"
    )


def _corners(cells: list[str], form: str, decimal_mark: str) -> Corners | None:
    cells = [cell.strip().lower() for cell in cells]
    if _BLANKS.issuperset(cells):
        return None
    x, y, *rest = (_number(cell, decimal_mark) for cell in cells)
    if form == "point":
        return Corners(x, y, x, y)
    corners = Corners(x, y, x + rest[0], y + rest[1]) if form == "extent" else Corners(x, y, *rest)
    if corners.x_max < x or corners.y_max < y:
        raise InputError("bad-box", "the box ends before it starts; check the order of its columns")
    return corners


def _number(cell: str, decimal_mark: str) -> float:
    if (grouped := _THOUSANDS.fullmatch(cell)) and grouped[1] != decimal_mark:
        raise InputError("bad-box", f"{cell} may be thousands or a fraction; write it another way")
    if not _NUMBER.fullmatch(cell) or not math.isfinite(number := float(cell.replace(",", "."))):
        raise InputError("bad-box", "a coordinate is not a number; fill in all of them, or none")
    return number
