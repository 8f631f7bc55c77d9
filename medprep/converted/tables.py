"""Reads back the CSV files that medprep writes, from a disk or a bucket."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from medprep.converted.layout import OUTCOME_COLUMNS, OUTPUT_COLUMNS
from medprep.errors import UsageError
from medprep.imaging.placement import MAPPING_COLUMNS
from medprep.settings import Location
from medprep.store.cells import cell_path, cell_text
from medprep.store.destination import Destination, read_origin
from medprep.tables.manifest import IDENTITY_COLUMNS, Manifest

if TYPE_CHECKING:
    import pandas as pd


def read_own_table(
    location: Location,
    required: Collection[str] = (),
    *,
    what: str = "manifest",
    writer: str = "convert",
    paths: Collection[str] = (),
    texts: Collection[str] = (),
) -> "pd.DataFrame":
    """Return the cells as text, by column name, without the guards against spreadsheet formulas.

    Args:
        location: The file's path or URL.
        required: Columns that it must have.
        what: What messages call such a table.
        writer: The command that writes it, for messages.
        paths: Columns that were written with `path_cell`, if present.
        texts: Columns that were written with `text_cell`, if present.
    """
    import pandas as pd

    try:
        with Destination.of_table(location).disk.open(os.path.basename(location)) as file:
            cells = pd.read_csv(file, dtype=object, na_filter=False, index_col=False)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise UsageError(
            f"Cannot read the {what} {location}: {cause}. `medprep {writer}` writes it."
        ) from error
    if missing := [name for name in required if name not in cells]:
        raise UsageError(
            f"{location} is not a {what}: it has no column '{missing[0]}'. "
            f"Give the one that `medprep {writer}` wrote."
        )
    for names, unguard in ((paths, cell_path), (texts, cell_text)):
        for name in cells.columns.intersection(list(names)):
            cells[name] = pd.Series(list(map(unguard, cells[name].tolist())), dtype=object)
    return cells


def read_manifest(location: Location) -> Manifest:
    """Return the rows of a manifest, for a command that needs nothing else of its output."""
    cells = read_own_table(
        location,
        (*OUTCOME_COLUMNS, *MAPPING_COLUMNS),
        paths=("source", "stack", *OUTPUT_COLUMNS),
        texts=(*IDENTITY_COLUMNS, "Modality", "message"),
    )
    return Manifest(cells, location, read_origin(Destination.of_table(location)))
