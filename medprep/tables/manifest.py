"""The manifest's columns, and reading it back."""

import csv
import io
from collections.abc import Iterator

from medprep.errors import UsageError
from medprep.imaging.placement import CROP_COLUMNS, MAPPING_COLUMNS
from medprep.store.cells import cell_path, cell_text
from medprep.store.destination import Destination, Location

OUTPUT_COLUMNS = ("jpg", "png", "npy", "h5", "nifti", "json")
OUTCOME_COLUMNS = ("source", "frame", "status", "reason", "message", "notes")
IDENTITY_COLUMNS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
HEADER_COLUMNS = (*IDENTITY_COLUMNS, "Modality", "InstanceNumber", "Rows", "Columns")
PLACE_COLUMNS = (
    *("stack", "slice", "height", "width", "spacing_y", "spacing_x"),
    *MAPPING_COLUMNS,
    *CROP_COLUMNS,
    "colour",
)


def read_manifest(manifest: Location) -> Iterator[dict[str, str]]:
    """Each row as text, without the guards against spreadsheet formulas.

    Only the output columns that were asked for are present. Their paths are relative to the
    manifest's folder, which is `Destination.of_table(manifest).disk`.
    """
    destination = Destination.of_table(manifest)
    try:
        with destination.disk.open(str(manifest).replace("\\", "/").rpartition("/")[2]) as file:
            reader = csv.DictReader(io.TextIOWrapper(file, "utf-8-sig", newline=""), restval="")
            columns = reader.fieldnames or []
            if missing := [c for c in (*OUTCOME_COLUMNS, *MAPPING_COLUMNS) if c not in columns]:
                raise UsageError(
                    f"{manifest} is not a manifest: it has no column '{missing[0]}'. "
                    "Give the manifest.csv that `medprep convert` wrote."
                )
            paths = [c for c in ("source", "stack", *OUTPUT_COLUMNS) if c in columns]
            texts = [c for c in (*IDENTITY_COLUMNS, "Modality", "message") if c in columns]
            for row in reader:
                for column in paths:
                    row[column] = cell_path(row[column])
                for column in texts:
                    if row[column].startswith("'"):
                        row[column] = cell_text(row[column])
                yield row
    except (OSError, UnicodeError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"Cannot read the manifest {manifest}: {cause}. `medprep convert` writes it."
        ) from error
