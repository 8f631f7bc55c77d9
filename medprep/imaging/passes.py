"""Tells apart the passes that a scanner made over one region: echoes, phases, time points.

The frames given here are parallel and of one size, so only their height along the normal counts.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

from medprep.lists import group_by

_COUNTER = "AcquisitionNumber"  # may count on within one pass, as the table moves
_MAY_VARY_BY_SLICE = ("TriggerTime", "InversionTime")


class Shot(NamedTuple):
    """One frame, with all that can show which pass it belongs to."""

    place: int  # in the order of Instance Number, file name and frame
    height: float
    number: int
    seconds: float
    traits: Mapping[str, str]


Shots = list[Shot]


def split_passes(shots: Shots) -> list[Shots]:
    """Return the passes, each in rising order and with no position twice."""
    levels = _levels(shots)
    if len(levels) == len(shots) and _fills_grid([level[0] for level in levels]):
        return [[level[0] for level in levels]]
    parts = _by_steady_trait(shots, levels) or _by_turn_if_sound(shots, levels)
    parts = parts or _by_reach(shots, levels) or _by_turn(levels)
    return parts if len(parts) == 1 else [one for part in parts for one in split_passes(part)]


def _levels(shots: Shots) -> list[Shots]:
    """Group the frames that share a position, lowest first. Each pass may round it differently."""
    rising = sorted(shots, key=attrgetter("height", "place"))
    gaps = sorted(b.height - a.height for a, b in pairwise(rising))
    half = sum(gaps) / 2
    # The gap that most of the length is made of, however many passes there are.
    usual = next((g for g, sofar in zip(gaps, accumulate(gaps), strict=True) if sofar > half), 0)
    slack = min(max(0.01 * usual, 0.005), 0.05)
    levels = [[rising[0]]]
    for below, shot in pairwise(rising):
        if shot.height - below.height > slack:
            levels.append([])
        levels[-1].append(shot)
    return levels


def _by_steady_trait(shots: Shots, levels: list[Shots]) -> list[Shots]:
    """Split by a trait that has no more values than there are frames at one position."""
    most = max(map(len, levels))
    found = (groups for _, groups in _telling_traits(shots, levels) if len(groups) <= most)
    return next(found, []) if most > 1 else []


def _by_turn(levels: list[Shots]) -> list[Shots]:
    """Give the first frame at each position to the first pass, and so on."""

    def deal(*keys: str) -> list[Shots]:
        passes: defaultdict[int, Shots] = defaultdict(list)
        for level in levels:
            for turn, shot in enumerate(sorted(level, key=attrgetter(*keys))):
                passes[turn].append(shot)
        return list(passes.values())

    # Numbers come first: in 4D CT they follow the phase of breathing, and the clock does not.
    passes = deal("number", "seconds", "place")
    is_orderly = all(_is_monotonic([shot.number for shot in one]) for one in passes)
    return passes if is_orderly else deal("seconds", "place")


def _by_turn_if_sound(shots: Shots, levels: list[Shots]) -> list[Shots]:
    """Split by turn if every position has equally many frames, and that cuts no acquisition."""
    if len(levels[0]) == 1 or any(len(level) != len(levels[0]) for level in levels):
        return []
    passes = _by_turn(levels)
    turns = {shot.place: turn for turn, one in enumerate(passes) for shot in one}
    cuts_one = any(
        len({turns[shot.place] for shot in group}) > 1
        for name, groups in _telling_traits(shots, levels)
        if name not in _MAY_VARY_BY_SLICE
        for group in groups
    )
    return [] if cuts_one else passes


def _by_reach(shots: Shots, levels: list[Shots]) -> list[Shots]:
    """Split passes that cover different stretches, whether or not they share positions."""
    repeats = len(levels) < len(shots)
    for parts, is_stated in _candidates(shots, levels):
        if not 1 < len(parts) <= len(shots) / 2:
            continue
        if repeats and (is_stated or all(_fills_grid(part, 0.7) for part in parts)):
            return parts
        # Without a shared position, this may be one uneven stack whose numbers are out of order.
        if _overlap(parts) and all(len(part) > 2 and _fills_grid(part, 0.7) for part in parts):
            return parts
    return []


def _candidates(shots: Shots, levels: list[Shots]) -> Iterator[tuple[list[Shots], bool]]:
    """Yield ways to split, the most telling first, and whether a trait states each."""
    for name, groups in _telling_traits(shots, levels):
        if name == _COUNTER:
            groups.sort(key=lambda group: group[0].traits.get(_COUNTER, "").zfill(20))
            yield _join_runs(groups, levels), True
        elif name not in _MAY_VARY_BY_SLICE:
            yield groups, True
    in_time = sorted(shots, key=attrgetter("seconds", "place"))
    if _separates(levels, attrgetter("seconds")):
        yield _join_runs(group_by(in_time, attrgetter("seconds")), levels), False
    for order in (in_time, sorted(shots, key=attrgetter("place"))):
        yield _join_runs([[shot] for shot in order], levels), False


def _telling_traits(shots: Shots, levels: list[Shots]) -> Iterator[tuple[str, list[Shots]]]:
    """Yield each trait that differs wherever a position repeats, with the frames of each value."""
    for name in dict.fromkeys(name for shot in shots for name in shot.traits):

        def value(shot: Shot, name: str = name) -> str:
            return shot.traits.get(name, "")

        if _separates(levels, value) and len(groups := group_by(shots, value)) > 1:
            yield name, groups


def _separates(levels: list[Shots], key: Callable[[Shot], Hashable]) -> bool:
    return all(len(set(map(key, level))) > 1 for level in levels if len(level) > 1)


def _join_runs(groups: list[Shots], levels: list[Shots]) -> list[Shots]:
    """Join each group to the one before it, if it carries on where that one ended.

    Returns nothing if that leaves only scraps, as it does when the groups are in no real order,
    or if they are one sweep, which neither turns back nor repeats a position.
    """
    heights = [shot.height for group in groups for shot in group]
    if len(heights) == len(levels) and _is_monotonic(heights):
        return []
    level_of = {shot.place: n for n, level in enumerate(levels) for shot in level}
    one_grid = _fills_grid([level[0] for level in levels])
    runs: list[_Run] = []
    for group in groups:
        own_levels = {level_of[shot.place] for shot in group}
        is_new_ground = bool(runs) and runs[-1].levels.isdisjoint(own_levels)
        if not (is_new_ground and runs[-1].leads_to(group, one_grid)):
            runs.append(_Run())
        runs[-1].add(group, own_levels)
    is_shredded = len(runs) > max(2 * max(map(len, levels)), len(level_of) / 4)
    return [] if is_shredded else [run.shots for run in runs]


class _Run:
    """The frames of a pass so far, in the order in which they were taken."""

    def __init__(self) -> None:
        self.shots: Shots = []
        self.levels: set[int] = set()
        self._low, self._high = math.inf, -math.inf

    def add(self, group: Shots, levels: set[int]) -> None:
        self.shots += group
        self.levels |= levels
        self._low = min(self._low, *(shot.height for shot in group))
        self._high = max(self._high, *(shot.height for shot in group))

    def leads_to(self, group: Shots, one_grid: bool) -> bool:
        """Whether `group` belongs to this pass. `one_grid`: all passes share their positions."""
        low, high = min(s.height for s in group), max(s.height for s in group)
        gap = max(low - self._high, self._low - high)
        if gap < 0:
            return one_grid  # MR takes the odd slices first, and then the even ones
        if len(self.levels) == 1:
            return True
        step = (self._high - self._low) / (len(self.levels) - 1)
        if len(group) > 1:
            return gap <= 1.5 * max(step, (high - low) / (len(group) - 1))
        keeps_direction = (low > self._high) == (self.shots[-1].height > self.shots[0].height)
        return keeps_direction and (one_grid or gap <= 1.5 * step)


def _is_monotonic(numbers: list[float]) -> bool:
    return numbers in (sorted(numbers), sorted(numbers, reverse=True))


def _overlap(parts: list[Shots]) -> bool:
    spans = sorted((min(s.height for s in part), max(s.height for s in part)) for part in parts)
    return any(above[0] < below[1] for below, above in pairwise(spans))


def _fills_grid(shots: Sequence[Shot], share: float = 0.9) -> bool:
    """Whether the frames lie on an even grid, and take up at least `share` of its places."""
    gaps = [b - a for a, b in pairwise(sorted(shot.height for shot in shots))]
    if not gaps:
        return True
    usual = sorted(gaps)[(len(gaps) - 1) // 2]
    if not usual:
        return False
    steps = [gap / usual for gap in gaps]
    on_grid = all(step > 0.5 and abs(step - round(step)) < 0.25 for step in steps)
    return on_grid and len(shots) >= share * (1 + sum(map(round, steps)))
