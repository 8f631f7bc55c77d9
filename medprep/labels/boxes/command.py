"""`medprep boxes`: boxes and points from source pixels to converted images, and back."""

from collections.abc import Sequence

from medprep.converted import Converted
from medprep.errors import UsageError
from medprep.labels.boxes.mover import GEOMETRY_COLUMN, BoxMover, MovedBox
from medprep.labels.boxes.table import (
    number_cell,
    outcome_columns,
    shown_table,
    slice_column,
    summarise,
    with_added_columns,
)
from medprep.labels.readers.box_table import SPACE_COLUMN, BoxTable, read_boxes
from medprep.privacy.keys import read_key
from medprep.store.cells import write_csv
from medprep.store.destination import Location, choose_destination
from medprep.summary import Summary

_TABLE = "boxes.csv"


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
    """Move a table's boxes or points onto converted images, and write it as `boxes.csv`.

    Args:
        table: Boxes or points in source pixels, with a column that names each row's image.
        images: The manifest of the converted images.
        inverse: Move from the converted images back to the sources.
        id_column: The column or columns that name the image. By default, found by their names.
        key_file: The key of a pseudonymised manifest. Ids are then written as pseudonyms.
        out: The folder to write into. By default the output lies beside the manifest, or, with
            `inverse`, beside the table.
        dry_run: Count the rows, and write nothing.
        jobs: Not used: no image is read.

    Returns:
        The counts of rows by outcome, and the output's path.

    Example:
        >>> import medprep, pathlib
        >>> study = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101"
        >>> _ = medprep.convert(study, out="small", size=32)
        >>> _ = pathlib.Path("found.csv").write_text("id,x,y,width,height\\n3.dcm,20,24,8,8\\n")
        >>> medprep.boxes("found.csv", "small/manifest.csv").outputs
        ['small/boxes.csv']
    """
    # Predictions that are moved back must not replace the labels beside the manifest.
    destination = choose_destination(table, None if inverse else images, out, _TABLE)
    pseudonyms = read_key(key_file, destination) if key_file else None
    given, space = read_boxes(table), "source" if inverse else "converted"
    if given.space == space:
        remedy = "Leave out --inverse." if inverse else "--inverse moves them back."
        raise UsageError(f"The boxes of {table} are on the {space} images already. {remedy}")
    mover = BoxMover(given, Converted(images), id_column, pseudonyms, inverse)
    shown = shown_table(mover, destination, _TABLE, pseudonyms)
    moved = mover.move_all()

    added = outcome_columns(mover, moved)
    added |= {SPACE_COLUMN: [space] * len(moved), "slice": slice_column(moved)}
    added[GEOMETRY_COLUMN] = mover.geometries(moved) if not inverse else [""] * len(moved)
    shown = shown.with_columns(_coordinate_columns(given, moved))
    output = with_added_columns(shown, added, is_own=bool(given.space))
    summary = summarise(given.ids, moved)
    if not dry_run:
        with destination.publishing(_TABLE) as scratch:
            write_csv(scratch, output.columns, output.rows)
        summary.outputs.append(destination.locate(_TABLE))
    return summary


def _coordinate_columns(given: BoxTable, moved: Sequence[MovedBox]) -> dict[int, list[str]]:
    """Return the moved coordinates by their columns' places; blank for a row with a problem."""
    columns = {place: given.ids.column(place) for place in given.coordinate_columns}
    for row, result in enumerate(moved):
        if result.box:
            for cells, number in zip(columns.values(), given.cells(result.box), strict=True):
                cells[row] = number_cell(number)
        elif given.annotations[row].shape or result.problem:
            for cells in columns.values():
                cells[row] = ""
    return columns
