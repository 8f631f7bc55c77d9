"""Finds the stacks whose NIfTI file release 0.1 wrote wrongly, so that only those are redone."""

from collections.abc import Sequence

import numpy as np

from medprep.imaging.grid import Grid, are_parallel
from medprep.records import Plane


def nifti_correction(planes: Sequence[Plane]) -> str:
    """Return what was wrong in the file of a stack with these planes; blank if nothing was.

    The result is a part of the file's key.
    """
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
