"""The table that `boxes` and `patches` write: the user's, with columns added."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from medprep.codes import LABEL_CODES
from medprep.labels.boxes.mover import GEOMETRY_COLUMN, BoxMover, MovedBox
from medprep.labels.readers.box_table import SPACE_COLUMN
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.store.cells import path_cell, text_cell
from medprep.store.destination import Destination
from medprep.summary import Summary, Tally
from medprep.tables import Table, public_table

_BOXES_COLUMNS = (
    *("source", "status", "reason", "message", "notes", "slice"),
    SPACE_COLUMN,
    GEOMETRY_COLUMN,
)


def shown_table(
    mover: BoxMover, destination: Destination, name: str, pseudonyms: Pseudonyms | None
) -> Table:
    """Return the user's table as the output `name` may show it."""
    boxes = mover.boxes
    keep = [place for place in (*boxes.coordinate_columns, boxes.class_column) if place is not None]
    return public_table(boxes.ids, mover.join, destination, name, pseudonyms, keep)


def outcome_columns(mover: BoxMover, moved: Sequence[MovedBox]) -> dict[str, list[str]]:
    """Return the columns that say which image each row is on, and what became of it."""
    column = mover.join.frame_column
    typed_frames = [""] * len(moved) if column is None else mover.boxes.ids.column(column)
    reasons = [row.problem.reason if row.problem else "" for row in moved]
    return {
        "source": [path_cell(row.images[0].source) if row.images else "" for row in moved],
        "frame": [
            str(row.images[0].frame) if len(row.images) == 1 else typed
            for row, typed in zip(moved, typed_frames, strict=True)
        ],
        "status": [LABEL_CODES.status(reason) for reason in reasons],
        "reason": reasons,
        "message": [text_cell(row.problem.message) if row.problem else "" for row in moved],
        "notes": [";".join(sorted(row.notes)) for row in moved],
    }


def slice_column(moved: Sequence[MovedBox]) -> list[str]:
    return ["" if row.slice is None else str(row.slice) for row in moved]


def with_added_columns(table: Table, added: Mapping[str, Sequence[str]], is_own: bool) -> Table:
    """Return the table with further columns. Where a name is the user's, `medprep_` precedes it.

    `is_own` says that `medprep boxes` wrote the table: the columns that it added are overwritten.
    """
    columns, cells = list(table.columns), {}
    for name, column in added.items():
        place = table.find(f"medprep_{name}", name)
        if place is None or not (name == "frame" or (is_own and name in _BOXES_COLUMNS)):
            columns.append(name if place is None else f"medprep_{name}")
            place = len(columns) - 1
        cells[place] = column
    return replace(table.with_columns(cells), columns=columns)


def summarise(table: Table, moved: Sequence[MovedBox]) -> Summary:
    """Return the counts of the rows, which are named by their lines."""
    tally = Tally(LABEL_CODES)
    for line, row in zip(table.lines, moved, strict=True):
        name = f"line {line}"
        reason, message = row.problem.args if row.problem else ("", "")
        tally.count(name, LABEL_CODES.status(reason), reason, message)
        for code in row.notes:
            tally.note(name, code)
    return tally.summary()


def number_cell(number: float, decimals: int = 6) -> str:
    return f"{round(number, decimals) + 0.0:.{decimals}f}".rstrip("0").rstrip(".")
