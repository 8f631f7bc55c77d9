"""Sorts frames into stacks, and each stack along its slice normal."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import xxhash

from medprep.records import Image, Plane, Vector

T = TypeVar("T")

_SAME_COSINE = 0.002  # about a tenth of a degree; scanners round each slice's cosines differently
_SAME_SPACING = 0.001  # relative
_TILT = math.tan(math.radians(0.5))
_PLAIN_NAME = re.compile(r"[\w%+=~ ,-][\w%+=~ ,.-]{0,199}")


class Member(NamedTuple):
    """One frame of one source."""

    source: str
    frame: int
    image: Image
    path: str  # its original one, by which slices without any other order are sorted

    @property
    def plane(self) -> Plane:
        return self.image.planes[self.frame]


@dataclass
class Stack:
    name: str
    members: list[Member]  # in order
    notes: set[str] = field(default_factory=set)  # on how its series was split


def normal_of(orientation: Vector) -> Vector:
    a, b, c, d, e, f = orientation
    normal = b * f - c * e, c * d - a * f, a * e - b * d
    length = math.hypot(*normal)
    return tuple(part / length for part in normal)


def heights(planes: Sequence[Plane]) -> list[float] | None:
    """Each plane's distance along the first one's normal; None unless all have positions."""
    positions = [plane.position for plane in planes if plane.position]
    if not planes or not planes[0].orientation or len(positions) < len(planes):
        return None
    a, b, c = normal_of(planes[0].orientation)
    return [a * x + b * y + c * z for x, y, z in positions]


def series_name(source: str, image: Image) -> str:
    """The name of a series' first stack. Without UIDs, a series is a folder or a cine file."""
    if image.series:
        return f"{_safe(image.study or 'no-study')}/{_safe(image.series)}"
    folder = source.rpartition("/")[0] if len(image.planes) == 1 else source
    parts = [*([image.study] if image.study else []), *(folder or "stack").split("/")]
    return "/".join(map(_safe, parts))


def split_series(name: str, members: list[Member]) -> list[Stack]:
    """The stacks of one series, the largest first."""
    notes: set[str] = set()
    members = sorted(members, key=lambda m: (m.image.number or 0, m.path, m.frame))
    groups = _by_geometry(members)
    orientations = [group[0].plane.orientation for group in groups]
    if any(not _alike(o, orientations[0], _SAME_COSINE) for o in orientations):
        notes.add("mixed-orientation")
    stacks = []
    for group in groups:
        parts = list(_without_repeats(group))
        repeats = {"repeated-position"} if len(parts) > 1 else set()
        stacks += [Stack(name, part, notes | repeats) for part in parts]
    stacks.sort(key=lambda stack: -len(stack.members))
    for number, stack in enumerate(stacks[1:], 2):
        stack.name = f"{name}_{number}"
    return stacks


class Spacing(NamedTuple):
    between: float | None  # None where it is unknown or uneven
    notes: frozenset[str]


def measure_spacing(planes: Sequence[Plane]) -> Spacing:
    """Of planes in order. It comes from their positions, and is never invented."""
    if len(planes) < 2:
        return Spacing(None, frozenset())
    if (along := heights(planes)) is None:
        return Spacing(None, frozenset({"no-positions"}))
    notes = set()
    gaps = [b - a for a, b in pairwise(along)]
    mean = (along[-1] - along[0]) / len(gaps)
    # Positions are rounded decimals, so allow for that; but no slice may stray from the grid.
    slack = max(0.04 * mean, min(0.101, 0.21 * mean), min(0.022, 0.5 * mean))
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


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _by_geometry(members: list[Member]) -> list[list[Member]]:
    def kind(member: Member) -> Hashable:
        image = member.image
        return image.rows, image.columns, image.colour, image.modality, not member.plane.position

    groups: list[list[Member]] = []
    for same_kind in group_by(members, kind):
        near: list[list[Member]] = []
        for exact in group_by(same_kind, lambda m: (m.plane.orientation, m.plane.spacing)):
            # Only the latest are tried: a rotating view has thousands, of which none match.
            if twin := next((g for g in near[-64:] if _parallel(g[0].plane, exact[0].plane)), None):
                twin += exact
            else:
                near.append(exact)
        groups += near
    return groups


def _parallel(first: Plane, second: Plane) -> bool:
    same_spacing = _alike(first.spacing, second.spacing, _SAME_SPACING * max(first.spacing or [0]))
    return same_spacing and _alike(first.orientation, second.orientation, _SAME_COSINE)


def _without_repeats(members: list[Member], attribute: int = 0) -> Iterator[list[Member]]:
    """Order by position, splitting wherever frames share one."""
    along = heights([member.plane for member in members])
    if along is None:
        yield sorted(members, key=_fallback_order)
        return
    levels: list[list[Member]] = []
    last, slack = -math.inf, _position_slack(along)
    for height, place in sorted(zip(along, range(len(members)), strict=True)):
        if height - last > slack:
            levels.append([])
        levels[-1].append(members[place])
        last = height
    most = max(map(len, levels))
    if most > 1:
        for n in range(attribute, members[0].plane.phase.count("|") + 1):
            parts = group_by(members, lambda member: member.plane.phase.split("|")[n])  # noqa: B023
            # One that also changes along the stack, as Acquisition Number can, would shred it.
            if 1 < len(parts) <= most and _separates(levels, n):
                for part in parts:
                    yield from _without_repeats(part, n + 1)
                return
        levels = [sorted(level, key=_fallback_order) for level in levels]
    for turn in range(most):
        yield [level[turn] for level in levels if turn < len(level)]


def _position_slack(along: list[float]) -> float:
    """Millimetres within which frames share a position. Each pass may round it differently."""
    gaps = sorted(b - a for a, b in pairwise(sorted(along)))
    half = sum(gaps) / 2
    # The gap that most of the length is made of, however many passes there are.
    usual = next(
        (gap for gap, sofar in zip(gaps, accumulate(gaps), strict=True) if sofar > half), 0
    )
    return min(max(0.01 * usual, 0.005), 0.05)


def _separates(levels: list[list[Member]], attribute: int) -> bool:
    """Whether this attribute differs wherever a position repeats."""
    return all(
        len({member.plane.phase.split("|")[attribute] for member in level}) > 1
        for level in levels
        if len(level) > 1
    )


def _alike(first: Vector | None, second: Vector | None, slack: float) -> bool:
    if first is None or second is None:
        return first is second
    return all(abs(a - b) <= slack for a, b in zip(first, second, strict=True))


def _fallback_order(member: Member) -> tuple[object, ...]:
    number = member.image.number
    parts = re.split(r"([0-9]{1,30})", member.path)
    natural = [int(part) if n % 2 else part for n, part in enumerate(parts)]
    return number is None, number, natural, member.path, member.frame


def _safe(part: str) -> str:
    """A header's text as a part of a path. A changed one is marked, so that two never coincide."""
    if _PLAIN_NAME.fullmatch(part) and len(part.encode()) <= 200:
        return part
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", part)[:64]
    return f"{plain}~{xxhash.xxh3_64_hexdigest(part.encode())[:8]}"
