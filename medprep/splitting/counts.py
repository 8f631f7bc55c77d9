"""How many rows of each label each group has. Most counts are 0, and those are not stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from medprep.splitting.bounds import Integers
from medprep.splitting.labels import Indicator


class Column(NamedTuple):
    """The groups that have any row of one label, in order, and how many each has."""

    groups: Integers
    counts: Integers


Counts = list[Column]
"""The sizes of all groups, then a column for each label."""


def count_by_group(indicators: Sequence[Indicator], group: Integers) -> Counts:
    """Return the counts, given each row's group."""
    groups_of_rows = (group, *(group[each.rows] for each in indicators))
    return [Column(*np.unique(groups, return_counts=True)) for groups in groups_of_rows]


def among(counts: Counts, kept: NDArray[np.bool]) -> Counts:
    """Return the counts of the kept groups alone, numbered afresh."""
    number = np.cumsum(kept) - 1
    return [Column(number[groups[kept[groups]]], n[kept[groups]]) for groups, n in counts]
