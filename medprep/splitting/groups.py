"""Groups of rows: those that share a key, directly or through other rows."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pandas as pd

from medprep.splitting.bounds import Integers

Link: TypeAlias = "pd.Series[str]"
"""Keys by row. Rows with the same key belong together, and a row may have several, or none."""


def unlinked(links: Collection[Link], row_count: int) -> Integers:
    """Return the rows that have no key."""
    alone = np.ones(row_count, bool)
    for link in links:
        alone[link.index] = False
    return np.flatnonzero(alone)


def bind(links: Collection[Link], row_count: int) -> Integers:
    """Return each row's group, where every row has a key.

    Groups are numbered by their lowest key, so the order of the rows has no say.
    """
    key_count, numbered = 0, []
    for link in links:
        ranks, texts = pd.factorize(link, sort=True)
        numbered.append(key_count + ranks)
        key_count += len(texts)
    rows = np.concatenate([link.index.to_numpy(np.int64) for link in links])
    keys, leader = np.concatenate(numbered), np.arange(key_count)
    while True:
        lowest = np.full(row_count, key_count)
        np.minimum.at(lowest, rows, leader[keys])
        if (leader[keys] == lowest[rows]).all():
            return np.unique(lowest, return_inverse=True)[1]
        np.minimum.at(leader, leader[keys], lowest[rows])
        while (leader[leader] != leader).any():
            leader = leader[leader]
