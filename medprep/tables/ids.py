"""Finds the column that says which image a row is about."""

import logging
from collections.abc import Collection

from medprep.errors import UsageError
from medprep.tables.table import Table

log = logging.getLogger(__name__)

_NAMES = (
    *("SOPInstanceUID", "sop_uid", "ImageId_ClassId", "image_label", "id_class", "image_id"),
    *("image_index", "dicom_id", "img_id", "image_name", "file_name", "image_path", "file_path"),
    *("id", "image_file", "image", "img", "file", "path"),
)


def find_id_column(table: Table, taken: Collection[int] = ()) -> int:
    """By name, else the first named column that is not `taken` for something else."""
    found = table.find(*_NAMES)
    if found is not None and found not in taken:
        return found
    for index, name in enumerate(table.columns):
        # pandas writes its row numbers under a blank name, and reads that as `Unnamed: 0`.
        if index not in taken and name.strip() and not name.startswith("Unnamed:"):
            log.info("%s: took '%s' for the ids. --id-column names another.", table.path, name)
            return index
    raise UsageError(f"{table.path} has no column of ids. Give --id-column. {table.listing()}")
