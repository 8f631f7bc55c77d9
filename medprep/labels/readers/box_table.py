"""Tables of boxes and points: in columns, or in one cell such as `[{'x': 1, 'y': 2}]`."""

import ast
import json
import logging
import math
import os
import re
import warnings
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from medprep.errors import InputError, UsageError
from medprep.labels.annotation import Annotation, ImageReference, Labels
from medprep.labels.shapes.rectangle import Rectangle
from medprep.lists import natural_order
from medprep.tables.read import read_table
from medprep.tables.table import NUMBER, THOUSANDS, Table, canonical_name, is_blank

log = logging.getLogger(__name__)

SPACE_COLUMN = "pixels_of"
_LONGEST_CELL = 1_000_000  # characters; Python's parser takes hundreds of bytes for each
_MOST_KEYS = 100
_X_KEY = re.compile(r"""["'](x|x_?min|x0|x1|left)["']\s*:""", re.IGNORECASE)
_NUMPY_NUMBER = re.compile(r"\bnp\.(?:float|u?int)[0-9]+\(([^()]*)\)")  # as numpy 2 prints one


class Form(Enum):
    """What a table's coordinates give."""

    CORNERS = "corners"
    EXTENT = "a corner and a size"
    POINT = "a point"


# Corners come first: beside them, `width` and `height` are the image's.
_FORMS = (
    (Form.CORNERS, ("x_min", "y_min", "x_max", "y_max")),
    (Form.CORNERS, ("x0", "y0", "x1", "y1")),
    (Form.CORNERS, ("x1", "y1", "x2", "y2")),
    (Form.EXTENT, ("x", "y", "w", "h")),
    (Form.EXTENT, ("x", "y", "width", "height")),
    (Form.EXTENT, ("x_min", "y_min", "width", "height")),
    (Form.EXTENT, ("left", "top", "width", "height")),
    (Form.EXTENT, ("Bbox [x", "y", "w", "h]")),  # NIH ChestX-ray14
    (Form.POINT, ("x", "y")),
)
_COORDINATE_NAMES = {canonical_name(name) for _, names in _FORMS for name in names}
_CLASS_COLUMNS = (
    *("class_name", "class", "finding_label", "label", "category", "class_id", "category_id"),
    *("condition", "location"),
)
_PREDICTION_STRING = re.compile(r"(\S+)(?: [-0-9.e]+){5}(?: \1(?: [-0-9.e]+){5})*")


@dataclass(kw_only=True)
class BoxTable(Labels):
    """An annotation for each row of `ids`, which is the whole table, with a row for each box."""

    ids: Table
    form: Form
    coordinate_columns: list[int]
    class_column: int | None
    space: str
    """`converted` or `source` for a table that `medprep boxes` wrote, else blank."""

    def cells(self, corners: Rectangle) -> list[float]:
        """Return what a box puts in the `coordinate_columns`."""
        x, y, x_max, y_max = corners
        if self.form is Form.EXTENT:
            return [x, y, x_max - x, y_max - y]
        return [x, y] if self.form is Form.POINT else [x, y, x_max, y_max]


def read_boxes(path: str | os.PathLike[str]) -> BoxTable:
    """Return the boxes or points of a table, in whichever columns or cells it has them."""
    table, problems = read_table(path), dict[int, InputError]()
    if _find_form(table) is None and (column := find_cell_column(table)) is not None:
        table, problems = spread_cells(table, column)
    if (found := _find_form(table)) is None:
        raise UsageError(
            f"{table.path} has no boxes: name their columns x,y,width,height or "
            f"x_min,y_min,x_max,y_max, or x,y for points. {table.listing()}"
        )
    form, coordinates = found
    corners, errors = _read_rows(table, form, coordinates)
    if 0 < max((max(box) for box in corners if box), default=0) <= 1:
        log.warning("%s: no coordinate is above 1. They are read as pixels, not fractions.", path)
    problems |= errors
    space_column, class_column = table.find(SPACE_COLUMN), table.find(*_CLASS_COLUMNS)
    space = "" if space_column is None or not len(table) else table.column(space_column)[0]
    if space:
        problems |= {row: e for row, e in _recorded_problems(table).items() if not corners[row]}
    rows = zip(_class_names(table, class_column), corners, table.lines, strict=True)
    annotations = [
        Annotation(ImageReference("", row=row), name, box, line=line, problem=problems.get(row))
        for row, (name, box, line) in enumerate(rows)
    ]
    return BoxTable(
        annotations,
        [annotation.refers_to for annotation in annotations],
        sorted({one.class_name for one in annotations if one.shape}, key=natural_order) or [""],
        ids=table,
        form=form,
        coordinate_columns=coordinates,
        class_column=class_column,
        space=space,
    )


def _class_names(table: Table, column: int | None) -> list[str]:
    """Return each row's class, or blanks if no column gives one."""
    if column is None:
        return [""] * len(table)
    cells = map(str.strip, table.column(column))
    # SIIM-COVID's `label` repeats the boxes, as in `opacity 1 10 20 30 40`.
    return [found[1] if (found := _PREDICTION_STRING.fullmatch(c)) else c for c in cells]


def _read_rows(
    table: Table, form: Form, coordinates: list[int]
) -> tuple[list[Rectangle | None], dict[int, InputError]]:
    """Return each row's corners, and the errors of the rows that cannot be read."""
    typed = [[cell.strip().lower() for cell in table.column(place)] for place in coordinates]
    has_commas = any("," in c and not THOUSANDS.fullmatch(c) for cells in typed for c in cells)
    corners: list[Rectangle | None] = [None] * len(table)
    errors = {}
    for row, cells in enumerate(zip(*typed, strict=True)):
        try:
            corners[row] = _read_corners(cells, form, "," if has_commas else ".")
        except InputError as error:
            errors[row] = error
    return corners, errors


def _recorded_problems(table: Table) -> dict[int, InputError]:
    """Return the reasons and messages that `medprep boxes` wrote, by row."""
    reason, message = (table.find(f"medprep_{name}", name) for name in ("reason", "message"))
    if reason is None or message is None:
        return {}
    pairs = enumerate(zip(table.column(reason), table.column(message), strict=True))
    return {row: InputError(*pair) for row, pair in pairs if pair[0]}


def _find_form(table: Table) -> tuple[Form, list[int]] | None:
    for form, names in _FORMS:
        columns = [column for name in names if (column := table.find(name)) is not None]
        half_a_box = form is Form.POINT and table.find("width", "height", "w", "h") is not None
        if len(columns) == len(names) and not half_a_box:
            return form, columns
    return None


def _read_corners(cells: tuple[str, ...], form: Form, decimal_mark: str) -> Rectangle | None:
    if all(is_blank(cell) or cell in ("none", "-") for cell in cells):
        return None
    x, y, *rest = (_read_number(cell, decimal_mark) for cell in cells)
    if form is Form.POINT:
        return Rectangle(x, y, x, y)
    x_max, y_max = (x + rest[0], y + rest[1]) if form is Form.EXTENT else rest
    if x_max < x or y_max < y:
        raise InputError("bad-box", "the box ends before it starts; check the order of its columns")
    return Rectangle(x, y, x_max, y_max)


def _read_number(cell: str, decimal_mark: str) -> float:
    if (grouped := THOUSANDS.fullmatch(cell)) and grouped[1] != decimal_mark:
        raise InputError("bad-box", f"{cell} may be thousands or a fraction; write it another way")
    if not NUMBER.fullmatch(cell) or not math.isfinite(number := float(cell.replace(",", "."))):
        raise InputError("bad-box", "a coordinate is not a number; fill in all of them, or none")
    return number


def find_cell_column(table: Table) -> int | None:
    """Return the first column that has an object with coordinates in some cell."""
    places = range(len(table.columns))
    return next((place for place in places if any(map(_X_KEY.search, table.column(place)))), None)


def spread_cells(table: Table, column: int) -> tuple[Table, dict[int, InputError]]:
    """Return the table with a row for each object in `column`, and the unreadable rows' errors.

    The objects' keys become columns in place of that one, and `f` becomes `frame`. A row without
    an object stays, with blanks.
    """
    rows, objects, problems = list[int](), list[dict[str, str]](), {}
    for row, cell in enumerate(table.column(column)):
        try:
            found = _read_objects(cell) or [{}]
        except InputError as error:
            found, problems[len(rows)] = [{}], error
        rows += [row] * len(found)
        objects += found
    keys = list(dict.fromkeys(key for one in objects for key in one))[:_MOST_KEYS]
    name = table.columns[column].strip()
    log.info("%s: spread '%s' over the columns %s.", table.path, name, ", ".join(keys))

    spread = table.take(rows).without(column)
    for key in keys:
        cells, taken = [one.get(key, "") for one in objects], spread.find(key)
        columns = [*spread.columns, key]
        if taken is not None and key == "frame":
            pairs = zip(cells, spread.column(taken), strict=True)
            spread = spread.with_columns({taken: [own or shared for own, shared in pairs]})
            continue
        if taken is not None and canonical_name(key) in _COORDINATE_NAMES:
            columns[taken] = f"image_{columns[taken]}"  # `width` beside the boxes is the image's
        elif taken is not None:
            columns[-1] = f"{name}_{key}"
        spread = replace(spread.with_columns({len(columns) - 1: cells}), columns=columns)
    return spread, problems


def _read_objects(cell: str) -> list[dict[str, str]]:
    if is_blank(cell):
        return []
    if len(cell) > _LONGEST_CELL:
        raise InputError("bad-box", f"its cell has over {_LONGEST_CELL:,} characters")
    value = _evaluate(_NUMPY_NUMBER.sub(r"\1", cell.replace("\xa0", " ").strip()))
    objects: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(one, dict) and (not one or _X_KEY.search(str(one))) for one in objects):
        raise InputError("bad-box", "its cell is not like {'x': 1, 'y': 2}, or a list of such")
    return [{_column_for(key): _text(value) for key, value in one.items()} for one in objects]


def _evaluate(cell: str) -> object:
    """Return the value of JSON or of a Python literal; None if the cell is neither."""
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _column_for(key: object) -> str:
    return "frame" if key == "f" else str(key)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    return "" if value is None else str(value)
