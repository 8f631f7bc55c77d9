"""Tells at which depth of the tree a column's ids name folders: patient 2 is not series `1/2`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import product

from medprep.tables.roles import Level

Folder = Mapping[int, str]
"""The names on the way to a file, by depth. SRC's own is at -1."""


def usual_depth(
    fitted: Collection[list[int]], depths: list[int], level: Level, of_patients: int | None
) -> int:
    """Return the depth of one column, given the folders that each of its ids fits.

    The folders that are named as their files' `PatientID` lie at the depth `of_patients`, so
    patients are there and series are below. Otherwise it is where most ids fit just one folder.
    """
    counts = [Counter(depths[folder] for folder in folders) for folders in fitted]
    some = Counter(depth for count in counts for depth in count)
    one = Counter(depth for count in counts for depth in count if count[depth] == 1)
    if of_patients is not None and of_patients in some:
        if level is Level.PATIENT:
            return of_patients
        if level is Level.SERIES and max(some) > of_patients:
            del some[of_patients]
    return max(
        some, key=lambda depth: (one[depth], some[depth], _preference(level, depth)), default=0
    )


def nested_depths(
    columns: Sequence[tuple[Level, Sequence[str]]], folders: Collection[Folder]
) -> dict[int, int]:
    """Return the depths at which most rows of several columns name a folder in a folder.

    `columns` go from the coarsest, and the result is by their places. It leaves out a column that
    names no folder, and all if there is nothing to choose.
    """
    bare = cache(lambda name: name.lstrip("0"))  # as a spreadsheet leaves a number
    folders = [{depth: bare(name) for depth, name in folder.items()} for folder in folders]
    cells = [list(map(bare, column)) for _, column in columns]
    names = defaultdict(set)
    for folder in folders:
        for depth, name in folder.items():
            names[depth].add(name)
    choices = {
        place: fitting
        for place, column in enumerate(cells)
        if (fitting := [depth for depth in sorted(names) if not names[depth].isdisjoint(column)])
    }
    # Columns for which the tree has no depth left name files.
    places = list(choices)[: len(set().union(*choices.values()))]
    if len(places) < 2 or all(len(choices[place]) == 1 for place in places):
        return {}
    rows = set(zip(*(cells[place] for place in places), strict=True))
    found = {
        depths: count
        for depths in product(*(choices[place] for place in places))
        if list(depths) == sorted(depths)
        and (count := len(rows & {tuple(map(folder.get, depths)) for folder in folders}))
    }
    levels = [columns[place][0] for place in places]
    best = max(
        found, key=lambda d: (found[d], len(set(d)), sum(map(_preference, levels, d))), default=()
    )
    return dict(zip(places, best, strict=False))


def _preference(level: Level, depth: int) -> int:
    """Where two depths fit equally, a series is the deeper, and anything else the higher."""
    return depth if level is Level.SERIES else -depth
