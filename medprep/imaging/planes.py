"""Measures planes in the patient: their normal, their order along it, and their spacing."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from medprep.records import Plane, Vector

_SAME_COSINE = 0.002  # about a tenth of a degree; scanners round each slice's cosines differently
_SAME_SPACING = 0.001  # relative
_TILT = math.tan(math.radians(0.5))


def normal_of(orientation: Vector) -> Vector:
    """Return the unit vector at right angles to a plane's rows and columns."""
    a, b, c, d, e, f = orientation
    normal = b * f - c * e, c * d - a * f, a * e - b * d
    length = math.hypot(*normal)
    return tuple(part / length for part in normal)


def heights(planes: Sequence[Plane]) -> list[float] | None:
    """Return each plane's distance along the first one's normal; None unless all have positions."""
    positions = [plane.position for plane in planes if plane.position]
    if not planes or not planes[0].orientation or len(positions) < len(planes):
        return None
    a, b, c = normal_of(planes[0].orientation)
    return [a * x + b * y + c * z for x, y, z in positions]


class Spacing(NamedTuple):
    """The distance between a stack's slices, and the notes on what is irregular in it."""

    between: float | None  # None where it is unknown or uneven
    notes: frozenset[str]


def measure_spacing(planes: Sequence[Plane]) -> Spacing:
    """Return the distance between planes that are in order, from their positions alone."""
    if len(planes) < 2:
        return Spacing(None, frozenset())
    if (along := heights(planes)) is None:
        return Spacing(None, frozenset({"no-positions"}))
    if not share_orientation(planes):  # only under --stack-by, which notes it
        return Spacing(None, frozenset())
    notes = set()
    gaps = [b - a for a, b in pairwise(along)]
    mean = (along[-1] - along[0]) / len(gaps)
    # Positions are rounded decimals, so allow for that; but no slice may stray from the grid.
    lean = sum(map(abs, normal_of(planes[0].orientation or ())))
    rounding = 0.101 if lean < 1.001 else 0.2 * lean  # an oblique gap has six rounded numbers in it
    slack = max(0.04 * mean, min(rounding, 0.21 * mean), min(0.022, 0.5 * mean))
    stray = max(abs(height - along[0] - n * mean) for n, height in enumerate(along))
    if not mean or max(gaps) - min(gaps) > slack or stray > slack:
        notes.add("uneven-spacing")
        if _skips_slices(gaps):
            notes.add("missing-slices")
    length = math.dist(planes[0].position or (), planes[-1].position or ())
    rise = along[-1] - along[0]
    if math.sqrt(max(length**2 - rise**2, 0)) > max(_TILT * rise, 0.05):
        notes.add("tilted")
    return Spacing(None if "uneven-spacing" in notes else mean, frozenset(notes))


def share_orientation(planes: Sequence[Plane]) -> bool:
    """Whether the planes are parallel, and their rows and columns too."""
    # Twice the slack, since two planes of a stack can stray from a third in opposite ways.
    orientations = {plane.orientation for plane in planes}
    return all(_alike(one, planes[0].orientation, 2 * _SAME_COSINE) for one in orientations)


def fit_one_stack(first: Plane, second: Plane) -> bool:
    """Whether two planes have the same orientation and pixel spacing."""
    same_spacing = _alike(first.spacing, second.spacing, _SAME_SPACING * max(first.spacing or [0]))
    return same_spacing and _alike(first.orientation, second.orientation, _SAME_COSINE)


def _skips_slices(gaps: list[float]) -> bool:
    """Whether the wider gaps are multiples of the usual one."""
    median = sorted(gaps)[(len(gaps) - 1) // 2]
    if median <= 0:
        return False
    single = [gap for gap in gaps if 0 < gap < 1.5 * median]
    usual = sum(single) / len(single)  # any one of them is rounded
    slack = min(max(0.1, 0.1 / usual), 0.2)
    multiples = [gap / usual for gap in gaps]
    return max(multiples) > 1.5 and all(m > 0.5 and abs(m - round(m)) < slack for m in multiples)


def _alike(first: Vector | None, second: Vector | None, slack: float) -> bool:
    if first is None or second is None:
        return first is second
    return all(abs(a - b) <= slack for a, b in zip(first, second, strict=True))
