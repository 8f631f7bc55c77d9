"""Finds the files whose outputs an older medprep made wrongly, so that only those are redone."""

from medprep.records import Image, Record

REVISION = 1
"""Raised whenever a file is read differently than before. Older records are then read again."""


def correction(before: Record, file: object, image: Image) -> str:
    """Return what was wrong with the outputs recorded in `before`, or "" if nothing was.

    `image` describes the same, unchanged file today, under the same privacy level.
    """
    if before.revision == REVISION or before.image is None:
        return before.correction
    if image.modality != before.image.modality:
        return "an older medprep did not know its modality"
    return ""
