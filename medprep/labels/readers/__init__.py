"""A module for each format that labels come in. A new format is added to one of the two lists."""

from typing import Protocol

from medprep.labels.annotation import Labels
from medprep.labels.readers import coco, nifti, nrrd, png, rtstruct, run_table, seg
from medprep.labels.readers.file import LabelFile


class LabelFormat(Protocol):
    NAME: str

    def matches(self, file: LabelFile) -> bool:
        """Return whether the file's first bytes, or else its name, are this format's."""

    def read(self, file: LabelFile) -> Labels:
        """Return all that the file holds."""


LABEL_FILES: tuple[LabelFormat, ...] = (rtstruct, seg, nifti, nrrd, png)
"""Such a file labels one stack or image. Workers read it, and a folder is searched for them."""
TABLES: tuple[LabelFormat, ...] = (coco, run_table)
"""Such a file labels many images, and is read only if it is SRC itself."""


def format_of(
    file: LabelFile, formats: tuple[LabelFormat, ...] = LABEL_FILES
) -> LabelFormat | None:
    """Return the first of `formats` that the file is in."""
    return next((format for format in formats if format.matches(file)), None)
