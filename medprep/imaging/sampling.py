"""Which slices a stack gives, what each is made from, and where they lie."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from medprep.errors import InputError
from medprep.imaging.placement import Placement
from medprep.imaging.stacks import heights, measure_spacing, normal_of
from medprep.recipe import Recipe
from medprep.records import Plane, Vector

MAX_SLICES = 100_000
_NEAR = 1e-4  # of a gap: a slice this near to a source is that source


class Blend(NamedTuple):
    """A slice between two members of a stack."""

    lower: int
    upper: int
    weight: float = 0  # of the upper one

    @property
    def nearest(self) -> int:
        return self.upper if self.weight > 0.5 else self.lower


class Sample(NamedTuple):
    """One output slice."""

    centre: Blend
    channels: tuple[Blend | None, ...]  # one for each neighbour; None is air

    @property
    def members(self) -> set[int]:
        return {member for b in (self.centre, *self.channels) if b for member in b[:2]}


def plan_samples(planes: Sequence[Plane], recipe: Recipe) -> list[Sample]:
    """Neighbours are true neighbours: `--depth` picks among slices after they have got them."""
    grid = [Blend(n, n) for n in range(len(planes))]
    if recipe.slice_spacing and len(planes) > 1:
        grid = _resampled(planes, recipe.slice_spacing)
    last = len(grid) - 1
    picks: Sequence[int] = range(len(grid))
    if recipe.depth:
        gaps = recipe.depth - 1
        picks = [round(n * last / gaps) for n in range(recipe.depth)] if gaps else [last // 2]

    def neighbour(place: int) -> Blend | None:
        return (
            grid[min(max(place, 0), last)] if 0 <= place <= last or recipe.edge != "air" else None
        )

    return [Sample(grid[n], tuple(neighbour(n + o) for o in recipe.neighbours)) for n in picks]


def _resampled(planes: Sequence[Plane], spacing: float) -> list[Blend]:
    if (along := heights(planes)) is None:
        raise InputError("no-spacing", "its stack has no positions to resample by; use --depth")
    count = int((along[-1] - along[0]) / spacing + _NEAR) + 1
    if count > MAX_SLICES:
        raise InputError("too-large", f"resampled, its stack would have {count:,} slices")
    grid = []
    for height in (along[0] + n * spacing for n in range(count)):
        lower = min(bisect.bisect_right(along, height), len(along) - 1) - 1
        weight = (height - along[lower]) / (along[lower + 1] - along[lower])
        nearest = lower + round(weight)
        is_between = _NEAR < weight < 1 - _NEAR
        grid.append(Blend(lower, lower + 1, weight) if is_between else Blend(nearest, nearest))
    return grid


class Grid(NamedTuple):
    """The geometry of a stack as it is written. Unknown numbers are NaN."""

    positions: list[Vector]  # of the centre of each slice's first pixel
    orientation: Vector
    spacing: tuple[float, float, float]

    @property
    def is_placed(self) -> bool:
        return not math.isnan(sum(self.positions[0]) + sum(self.orientation) + self.spacing[1])

    def slice_step(self) -> Vector | None:
        """From one slice to the next, if that is the same throughout; with tilt, not the normal."""
        first, last, gaps = self.positions[0], self.positions[-1], len(self.positions) - 1
        if not gaps:
            return normal_of(self.orientation)
        step = tuple((b - a) / gaps for a, b in zip(first, last, strict=True))
        stray = max(
            math.dist(position, [a + n * s for a, s in zip(first, step, strict=True)])
            for n, position in enumerate(self.positions)
        )
        between, pixel, _ = self.spacing
        return step if between > 0 and stray <= max(0.1 * between, 0.25 * pixel) else None


def output_grid(planes: Sequence[Plane], samples: Sequence[Sample], placement: Placement) -> Grid:
    first = planes[0]
    orientation = first.orientation or (math.nan,) * 6
    pixel_y, pixel_x = first.spacing or (math.nan, math.nan)
    # How far the first pixel's centre has moved from the source's, in source pixels.
    down = (0.5 - placement.offset_y) / placement.scale_y - 0.5
    across = (0.5 - placement.offset_x) / placement.scale_x - 0.5
    shift = [0.0] * 3
    if down or across:
        directions = zip(orientation[:3], orientation[3:], strict=True)
        shift = [across * pixel_x * right + down * pixel_y * below for right, below in directions]

    def position(blend: Blend) -> Vector:
        lower, upper = (planes[n].position or (math.nan,) * 3 for n in blend[:2])
        return tuple(a + (b - a) * blend.weight for a, b in zip(lower, upper, strict=True))

    positions = [position(sample.centre) for sample in samples]
    sampled = [Plane(at if first.position else None, first.orientation) for at in positions]
    between = measure_spacing(sampled).between or math.nan
    return Grid(
        [tuple(a + b for a, b in zip(at, shift, strict=True)) for at in positions],
        orientation,
        (between, pixel_y / placement.scale_y, pixel_x / placement.scale_x),
    )
