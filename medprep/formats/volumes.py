"""What a stack format's writer is given, and what it offers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid, slice_gap
from medprep.imaging.planes import have_one_orientation, have_one_spacing
from medprep.records import Plane


@dataclass(frozen=True)
class Volume:
    """All that a stack's file holds, but its voxels."""

    planes: Sequence[Plane]  # of each slice
    grid: Grid | None  # None if the slices have no single affine
    slice_shape: tuple[int, ...]
    dtype: Any
    sop_uids: Sequence[str] = ()  # of each slice's nearest source frame
    frames: Sequence[int] = ()
    distinction: Mapping[str, str] = field(default_factory=dict)  # within its series
    attributes: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def on(cls, grid: Grid | None, shape: tuple[int, ...], dtype: Any) -> "Volume":
        """Return the description of an array of which no more is known than its grid."""
        return cls(grid.planes() if grid else [Plane()] * shape[0], grid, shape[1:], dtype)

    @property
    def spacing(self) -> tuple[float, float, float]:
        """Millimetres between slices, rows and columns; NaN where unknown or not one number."""
        gap = slice_gap(self.planes) if have_one_orientation(self.planes) else None
        pixel = self.planes[0].spacing if have_one_spacing(self.planes) else None
        return (gap or math.nan, *(pixel or (math.nan, math.nan)))


class VolumeWriter(Protocol):
    def pack(self, array: Array) -> list[bytes]:
        """Return one slice, compressed. Safe to call from threads."""

    def append(self, packed: list[bytes]) -> None:
        """Write the next slice."""

    def close(self) -> None: ...
