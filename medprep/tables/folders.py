"""Tells at which depth of the tree a column's ids name folders: patient 2 is not series `1/2`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product

from medprep.tables.roles import Level

Folder = Mapping[int, str]
"""The names on the way to a file, by depth. SRC's own is at -1."""


def usual_depth(
    fitted: Collection[list[int]], depths: list[int], level: Level, of_patients: int | None
) -> int:
    """Return the depth of one column, given the folders that each of its ids fits.

    It is that where most ids fit just one, unless the folders that are named as their files'
    `PatientID`, at the depth `of_patients`, tell otherwise.
    """
    counts = [Counter(depths[folder] for folder in folders) for folders in fitted]
    some = Counter(depth for count in counts for depth in count)
    one = Counter(depth for count in counts for depth in count if count[depth] == 1)
    if of_patients in some and level is Level.PATIENT:
        return of_patients
    if of_patients in some and level is Level.SERIES and max(some) > of_patients:
        del some[of_patients]
    return max(some, key=lambda depth: (one[depth], some[depth], _lean(level, depth)), default=0)


def nested_depths(
    columns: Mapping[Level, Sequence[str]], folders: Collection[Folder]
) -> dict[Level, int]:
    """Return the depths at which most rows of several columns name a folder in a folder.

    `columns` go from the coarsest. The result is empty where there is nothing to choose.
    """
    names = defaultdict(set)
    for folder in folders:
        for depth, name in folder.items():
            names[depth].add(name)
    choices = {
        level: fitting
        for level, cells in columns.items()
        if (fitting := [depth for depth in sorted(names) if not names[depth].isdisjoint(cells)])
    }
    if len(choices) < 2 or all(len(fitting) == 1 for fitting in choices.values()):
        return {}
    rows = set(zip(*map(columns.__getitem__, choices), strict=True))
    found = {
        depths: count
        for depths in product(*choices.values())
        if list(depths) == sorted(depths)
        and (count := len(rows & {tuple(map(folder.get, depths)) for folder in folders}))
    }
    best = max(
        found, key=lambda d: (found[d], len(set(d)), sum(map(_lean, choices, d))), default=()
    )
    return dict(zip(choices, best, strict=False))


def _lean(level: Level, depth: int) -> int:
    """Where two depths fit equally, a series is the deeper, and anything else the higher."""
    return depth if level is Level.SERIES else -depth
