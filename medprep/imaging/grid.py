"""Where the voxels of a volume lie in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medprep.imaging.frame import Array
from medprep.imaging.planes import have_one_orientation, have_one_spacing, heights, measure_spacing
from medprep.records import Plane

_LPS_TO_RAS = np.diag([-1, -1, 1, 1])
_REVERSED_AXES = [2, 1, 0, 3]  # NIfTI counts columns first, and an array counts slices first
_SIDES = ("LR", "PA", "SI")  # where each of the patient's axes points, forwards and backwards
_ROUNDED_POSITION = 0.18  # millimetres: the error between two positions with one decimal
_ROUNDED_COSINE = 0.001
_ROUNDED_RIGHT_ANGLE = 0.02  # the cosine between two axes with two decimals


class Turn(NamedTuple):
    """An exchange and reversal of a volume's axes, which interpolates nothing."""

    order: tuple[int, ...] = (0, 1, 2)  # for each new axis, the old one
    reverse: tuple[bool, ...] = (False, False, False)  # for each new axis

    @classmethod
    def towards(cls, steps: Array, code: str) -> "Turn":
        """Return the turn after which the column, row and slice axes point as `code` says."""
        now = _sides_of(steps)
        pairs = [next(pair for pair in _SIDES if side in pair) for side in code[::-1]]
        order = tuple(next(n for n, side in enumerate(now) if side in pair) for pair in pairs)
        return cls(order, tuple(now[n] != side for n, side in zip(order, code[::-1], strict=True)))

    @property
    def exchanges_axes(self) -> bool:
        return self.order != (0, 1, 2)

    @property
    def inverse(self) -> "Turn":
        order = tuple(self.order.index(axis) for axis in range(3))
        return Turn(order, tuple(self.reverse[axis] for axis in order))

    def apply(self, volume: Array) -> Array:
        """Return a turned view of `volume`. Channels stay last."""
        exchanged = volume.transpose(*self.order, *range(3, volume.ndim))
        return np.flip(exchanged, tuple(axis for axis in range(3) if self.reverse[axis]))


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxels of an array of shape `(slices, rows, columns)`. One slice is a grid too.

    `affine` takes an index `(slice, row, column, 1)` to that voxel's centre, in millimetres of
    DICOM's patient space, whose axes point left, posterior and superior (LPS).
    """

    shape: tuple[int, int, int]
    affine: Array

    @classmethod
    def of_planes(cls, planes: Sequence[Plane], size: tuple[int, int]) -> "Grid | None":
        """Return the grid of slices in order; None unless they are parallel and evenly spaced.

        Axes that are square but for the rounding in a header come out exactly square, since ITK
        refuses the least shear. A single slice is taken to be 1 mm thick.
        """
        if not are_parallel(planes):
            return None
        positions = np.array([plane.position for plane in planes], float)
        normal, down, across = axes_of(planes[0])
        pixel_y, pixel_x = planes[0].spacing or (1, 1)
        step = normal
        if gaps := len(planes) - 1:
            if not (gap := slice_gap(planes)):
                return None
            span = positions[-1] - positions[0]
            stray = positions - positions[0] - np.outer(range(len(planes)), span / gaps)
            rounding = min(_ROUNDED_POSITION, pixel_y)
            if np.linalg.norm(stray, axis=1).max() > max(0.1 * gap, 0.25 * pixel_y, rounding):
                return None
            rise = normal * (span @ normal)
            slack = max(rounding, 0.1 * pixel_y) + _ROUNDED_COSINE * gap * gaps
            step = (rise if np.linalg.norm(span - rise) <= slack else span) / gaps
        affine = np.eye(4)
        affine[:3] = np.array([step, down * pixel_y, across * pixel_x, positions[0]]).T
        return cls((len(planes), *size), affine)

    @classmethod
    def from_nifti(cls, shape: Sequence[int], affine: ArrayLike) -> "Grid":
        """Return the grid of `data.T`, for NIfTI `data` of this shape with this affine."""
        columns, rows, slices = shape
        own = (_LPS_TO_RAS @ np.asarray(affine, float))[:, _REVERSED_AXES]
        return cls((slices, rows, columns), own)

    @property
    def nifti_affine(self) -> Array:
        """The affine as NIfTI has it: from `(column, row, slice, 1)` to RAS millimetres."""
        return np.asarray((_LPS_TO_RAS @ self.affine)[:, _REVERSED_AXES] + 0.0)  # no minus zero

    @property
    def steps(self) -> Array:
        """Three vectors, to the next slice, row and column."""
        return self.affine[:3, :3].T

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres to the next slice, row and column."""
        return tuple(np.linalg.norm(self.steps, axis=1).tolist())

    @property
    def is_square(self) -> bool:
        """Whether the axes are at right angles. Those of a tilted stack are not."""
        axes = self.affine[:3, :3] / self.spacing
        return bool(abs(axes.T @ axes - np.eye(3)).max() < 1e-5)

    @property
    def orientation(self) -> str:
        """Where the column, row and slice axes point most nearly, such as `LPS`."""
        return _sides_of(self.steps)[::-1]

    def to_patient(self, indices: ArrayLike) -> Array:
        """Return the LPS position of each `(slice, row, column)`."""
        return np.asarray(np.asarray(indices, float) @ self.steps + self.affine[:3, 3])

    def to_index(self, points: ArrayLike) -> Array:
        """Return the fractional `(slice, row, column)` of each LPS point. Centres are whole."""
        offsets = np.asarray(points, float) - self.affine[:3, 3]
        return np.asarray(offsets @ np.linalg.inv(self.steps))

    def matches(self, other: "Grid") -> bool:
        """Return whether both have the same voxels, to within a tenth of a voxel."""
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(self.shape) - 1)
        distance = abs(other.to_index(self.to_patient(corners)) - corners).max()
        return self.shape == other.shape and bool(distance <= 0.1)

    def planes(self) -> list[Plane]:
        """Return each slice's plane, as a DICOM header would give it."""
        _, pixel_y, pixel_x = self.spacing
        cosines = np.append(self.steps[2] / pixel_x, self.steps[1] / pixel_y) + 0.0
        orientation = tuple(cosines.tolist())
        positions = self.affine[:3, 3] + np.outer(range(self.shape[0]), self.steps[0])
        return [Plane(tuple(at), orientation, (pixel_y, pixel_x)) for at in positions.tolist()]

    def turned(self, turn: Turn) -> "Grid":
        """Return the grid of `turn.apply(volume)`."""
        slices, rows, columns = shape = [self.shape[axis] for axis in turn.order]
        affine = self.affine[:, [*turn.order, 3]]
        for axis in np.flatnonzero(turn.reverse):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid((slices, rows, columns), affine)


def are_parallel(planes: Sequence[Plane]) -> bool:
    """Return whether all have a position, and share one orientation and one pixel spacing."""
    is_placed = all(plane.position and plane.orientation and plane.spacing for plane in planes)
    return bool(planes) and is_placed and have_one_orientation(planes) and have_one_spacing(planes)


def axes_of(plane: Plane) -> Array:
    """Return unit vectors along a plane's normal, down its image, and across it."""
    across, down = np.reshape(np.array(plane.orientation, float), (2, 3))
    across /= np.linalg.norm(across)
    if abs(down @ across) < _ROUNDED_RIGHT_ANGLE:
        down -= across * (down @ across)
    axes = np.array([np.cross(across, down), down, across])
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def slice_gap(planes: Sequence[Plane]) -> float | None:
    """Return the millimetres between slices in either order; None if unknown or uneven."""
    ends = heights([planes[0], planes[-1]])
    return measure_spacing(planes[::-1] if ends and ends[0] > ends[1] else planes).between or None


def _sides_of(steps: Array) -> str:
    """Return the side of the patient to which each step points most nearly, each axis once."""
    left, _, right = np.linalg.svd(steps / np.linalg.norm(steps, axis=1, keepdims=True))
    cosines = left @ right  # the nearest square axes
    strength, sides = abs(cosines), [""] * 3
    for _ in range(3):
        step, axis = divmod(int(strength.argmax()), 3)
        sides[step] = _SIDES[axis][int(cosines[step, axis] < 0)]
        strength[step], strength[:, axis] = -1, -1
    return "".join(sides)
