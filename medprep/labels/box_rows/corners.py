"""What moving a box takes, beyond a placement: cutting it, and carrying it to another slice."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from medprep.errors import InputError
from medprep.imaging.grid import slice_gap
from medprep.imaging.stack_geometry import Section
from medprep.tables.box_table import Corners

_ROUNDING = 1e-3  # of a pixel


def clip(box: Corners, to: Corners) -> Corners:
    """Return the part of a box that is inside another, or raise InputError if there is none."""
    limits = (to[::2], to[1::2]) * 2
    clipped = Corners(*(min(max(v, low), high) for v, (low, high) in zip(box, limits, strict=True)))
    for axis in (0, 1):
        has_collapsed = clipped[axis + 2] - clipped[axis] < 1e-9
        shift = max(abs(clipped[end] - box[end]) for end in (axis, axis + 2))
        if has_collapsed and shift > _ROUNDING:
            raise InputError("outside", "it lies outside the part of the image that is kept")
    return clipped


def differ(box: Corners, other: Corners) -> bool:
    return any(abs(a - b) > _ROUNDING for a, b in zip(box, other, strict=True))


def project(
    box: Corners, start: Section, starts: Sequence[Section], ends: Sequence[Section]
) -> tuple[int, Corners]:
    """Return which of `ends` is nearest to a box on `start`, and the box as that one shows it.

    A box is as thick as the gap between `starts`, and a point has no thickness.
    """
    grid, first = start.grid, ends[0].grid
    if grid is None or first is None:
        raise InputError("no-spacing", "its stack does not say where its slices lie")
    gap = slice_gap([section.plane for section in starts[:2]]) or 1
    half = 0 if box[:2] == box[2:] else gap / 2  # a lone slice's grid counts millimetres
    sides = (-half, half), np.subtract(box[1::2], 0.5), np.subtract(box[::2], 0.5)
    points = grid.to_patient(list(product(*sides)))
    offsets = np.array([end.position for end in ends]) - points.mean(axis=0)
    index = int(abs(offsets @ first.steps[0]).argmin())
    _, y, x = (ends[index].grid or first).to_index(points).T + 0.5
    return index, Corners(*map(float, (x.min(), y.min(), x.max(), y.max())))
