"""Plans a stack's conversion from its headers: which slices it gives, and what each is made of."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from medprep.errors import InputError
from medprep.imaging.grid import Grid, Turn, are_parallel, axes_of, slice_gap
from medprep.imaging.planes import have_one_orientation, heights
from medprep.recipe import Recipe
from medprep.records import Plane

MAX_SLICES = 100_000
_NEAR = 1e-4  # of a gap: a slice this near to a source is that source
_LEAST_SHIFT = 0.02  # pixels


class Blend(NamedTuple):
    """A slice between two members of a stack."""

    lower: int
    upper: int
    weight: float = 0  # of the upper one

    @property
    def nearest(self) -> int:
        return self.upper if self.weight > 0.5 else self.lower


class PlannedSlice(NamedTuple):
    """One output slice."""

    centre: Blend
    channels: tuple[Blend | None, ...]  # one for each neighbour; None is air

    @property
    def members(self) -> set[int]:
        return {member for b in (self.centre, *self.channels) if b for member in b[:2]}


class StackPlan(NamedTuple):
    planned: list[PlannedSlice]
    shifts: list[tuple[float, float]] | None = None
    """If the stack is straightened, how many pixels each member moves down and across."""
    reverse: tuple[bool, ...] = (False, False, False)
    """The axes that `--orient` reverses, where it can do so slice by slice."""
    turn: Turn | None = None
    """What `--orient` does to the finished volume, where it has to exchange axes."""


def plan_stack(planes: Sequence[Plane], recipe: Recipe) -> StackPlan:
    """Return the plan for members with these planes, or raise why the recipe cannot be met."""
    shifts = _shifts(planes) if recipe.straighten and _is_crooked(planes, recipe) else None
    planned = _planned(planes, recipe, straighten=shifts is not None)
    if not recipe.orient:
        return StackPlan(planned, shifts)
    if not are_parallel(planes):
        raise InputError(
            "no-affine",
            "its stack lacks the parallel slices with positions that --orient needs; leave it out",
        )
    steps = axes_of(planes[0])
    span = np.subtract(planes[-1].position or (), planes[0].position or ())
    if shifts is None and abs(span @ steps[0]) > 0:
        steps[0] = span
    turn = Turn.towards(steps, recipe.orient)
    if turn.exchanges_axes:
        return StackPlan(planned, shifts, turn=turn)
    return StackPlan(planned[::-1] if turn.reverse[0] else planned, shifts, turn.reverse)


def _is_crooked(planes: Sequence[Plane], recipe: Recipe) -> bool:
    """Whether the slices are parallel, but tilted or uneven, or would be as `--depth` picks."""
    if len(planes) < 2 or not are_parallel(planes):
        return False
    grid = Grid.of_planes(planes, (1, 1))
    gaps = (recipe.depth or 1) - 1
    picks_unevenly = gaps and (recipe.slice_spacing or (len(planes) - 1) % gaps)
    return not (grid and grid.is_square) or bool(picks_unevenly)


def _shifts(planes: Sequence[Plane]) -> list[tuple[float, float]]:
    """Return each slice's offset, in pixels, on a canvas that lies square to the normal."""
    grid = Grid.of_planes(planes, (1, 1))
    if grid and grid.is_square:
        return [(0, 0)] * len(planes)
    positions = np.array([plane.position for plane in planes])
    shifts = positions @ axes_of(planes[0])[1:].T / np.array(planes[0].spacing)
    shifts = (shifts - shifts.min(axis=0)) * (np.ptp(shifts, axis=0) > _LEAST_SHIFT)
    return [(down, across) for down, across in shifts.tolist()]


def _planned(planes: Sequence[Plane], recipe: Recipe, straighten: bool) -> list[PlannedSlice]:
    """Neighbours are true neighbours: `--depth` picks among slices after they have got them."""
    if not (straighten or recipe.depth or recipe.slice_spacing) and recipe.neighbours == (0,):
        return [PlannedSlice(own := Blend(n, n), (own,)) for n in range(len(planes))]  # quickly
    count, blend_at = _slice_axis(planes, recipe, straighten)
    last = count - 1
    picks: Sequence[float] = range(count)
    if recipe.depth == 1:
        picks = [last // 2]
    elif recipe.depth:
        picks = [n * last / (recipe.depth - 1) for n in range(recipe.depth)]
        picks = picks if straighten else list(map(round, picks))

    def neighbour(index: float) -> Blend | None:
        is_air = recipe.edge == "air" and not 0 <= index <= last
        return None if is_air else blend_at(min(max(index, 0), last))

    return [
        PlannedSlice(blend_at(n), tuple(neighbour(n + o) for o in recipe.neighbours)) for n in picks
    ]


def _slice_axis(
    planes: Sequence[Plane], recipe: Recipe, straighten: bool
) -> tuple[int, Callable[[float], Blend]]:
    """Return how many slices there are before `--depth`, and what lies at each index."""
    if len(planes) > 1 and (recipe.slice_spacing or (straighten and not _is_even(planes))):
        along = _distinct_heights(planes)
        spacing = recipe.slice_spacing or _even_spacing(along)
    else:
        along, spacing = range(len(planes)), 1
    count = int((along[-1] - along[0]) / spacing + _NEAR) + 1
    if count > MAX_SLICES:
        raise InputError("too-large", f"resampled, its stack would have {count:,} slices")

    def blend_at(index: float) -> Blend:
        height = along[0] + index * spacing
        lower = bisect.bisect_right(along, height) - 1
        if lower == len(along) - 1:
            return Blend(lower, lower)
        weight = (height - along[lower]) / (along[lower + 1] - along[lower])
        nearest = lower + round(weight)
        is_between = _NEAR < weight < 1 - _NEAR
        return Blend(lower, lower + 1, weight) if is_between else Blend(nearest, nearest)

    return count, blend_at


def _is_even(planes: Sequence[Plane]) -> bool:
    """Whether every slice is so near its even place that interpolating would only blur it."""
    along = np.array(heights(planes))
    stray = abs(along - np.linspace(along[0], along[-1], len(along))).max()
    return bool(stray < 0.08 * (slice_gap(planes) or 0))


def _distinct_heights(planes: Sequence[Plane]) -> Sequence[float]:
    if (along := heights(planes)) is None:
        raise InputError("no-spacing", "its stack has no positions to resample by; use --depth")
    if not have_one_orientation(planes) or np.diff(along).min() < 1e-3:
        raise InputError(
            "no-affine",
            "its stack's slices differ in angle or share a position, so it cannot be resampled; "
            "use --depth, or --stack-by geometry",
        )
    return along


def _even_spacing(along: Sequence[float]) -> float:
    """Return a spacing near the finer of the usual gaps, on which both end slices lie."""
    length = along[-1] - along[0]
    gap = float(np.percentile(np.diff(along), 25, method="higher"))
    return length / math.ceil(length / gap - 0.5)
