"""Finds the outputs that an older medprep may have made wrongly, so that only those are redone.

A correction's text is a part of stored digests: rewording one would redo its outputs.
"""

from collections.abc import Sequence

import numpy as np

from medprep.errors import InputError
from medprep.imaging.grid import Grid, are_parallel
from medprep.inputs.image_file import ImageFile
from medprep.records import REVISION, ImageHeader, Plane
from medprep.sources.tree import Source
from medprep.store.records import Record


def source_correction(before: Record, source: Source, file: ImageFile, image: ImageHeader) -> str:
    """Return what may be wrong with the outputs recorded in `before`; blank if nothing is.

    `image` describes `file` today, under the same privacy level.
    """
    if before.image is None:
        return "an older medprep made it"
    if before.revision == REVISION or before.stamp != source.stamp:
        return before.correction
    try:
        misread = _misdescribed(before.image, image) or file.misread(image)
    except InputError:  # converting it will say why
        return ""
    return misread and f"an older medprep misread its {misread}"


def nifti_correction(planes: Sequence[Plane]) -> str:
    """Return what was wrong in the file of a stack with these planes; blank if nothing was."""
    if not are_parallel(planes):
        return "its NIfTI file had no units" if planes[0].spacing else ""
    stated = np.reshape(planes[0].orientation or (), (2, 3))
    span = np.subtract(planes[-1].position or (), planes[0].position or ())
    axes = np.vstack([stated, span]) if span.any() else stated
    axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    had_shear = abs(axes @ axes.T - np.eye(len(axes))).max() > 1e-5
    ends = Grid.of_planes([planes[0], planes[-1]] if span.any() else planes[:1], (1, 1))
    is_rounding = had_shear and ends and ends.is_square
    return "rounding had sheared its NIfTI affine, which ITK refuses" if is_rounding else ""


def _misdescribed(old: ImageHeader, new: ImageHeader) -> str:
    if old.modality != new.modality:
        return "modality"
    if (len(old.planes), old.rows, old.columns) != (len(new.planes), new.rows, new.columns):
        return "frames"
    for was, now in zip(old.planes, new.planes, strict=True):
        if was.spacing != now.spacing:
            return "pixel spacing"
        if was.position != now.position:
            return "position"
    return ""
