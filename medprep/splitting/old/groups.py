"""Groups of rows: those that share a key, directly or through other rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from medprep.splitting.bounds import Integers


class Coded(NamedTuple):
    """A column as its distinct texts, and each row's place among them."""

    texts: list[str]
    codes: Integers

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Coded":
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], np.int64)
        return cls(list(places), codes)

    def map(self, change: Callable[[str], str]) -> "Coded":
        """`change` is called once for each distinct text."""
        changed = Coded.of(map(change, self.texts))
        return Coded(changed.texts, changed.codes[self.codes])

    def take(self, rows: Integers) -> "Coded":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded([self.texts[code] for code in used.tolist()], codes)

    def cells(self) -> list[str]:
        return [self.texts[code] for code in self.codes.tolist()]

    def rows_with(self, text: str) -> Integers:
        return np.flatnonzero(self.codes == (self.texts.index(text) if text in self.texts else -1))


class Link(NamedTuple):
    """Rows that have the same key here belong together. A row may have several keys, or none."""

    rows: Integers
    keys: Coded

    @classmethod
    def of(cls, column: Coded) -> "Link":
        """A blank is no key."""
        rows = np.flatnonzero(np.array([text != "" for text in column.texts], bool)[column.codes])
        return cls(rows, column.take(rows))

    def followed_by(self, other: "Link") -> "Link":
        """With further rows that have the same sort of key."""
        texts = Coded.of([*self.keys.texts, *other.keys.texts])
        codes = np.concatenate([self.keys.codes, other.keys.codes + len(self.keys.texts)])
        rows = np.concatenate([self.rows, other.rows])
        return Link(rows, Coded(texts.texts, texts.codes[codes]))


def unlinked(links: Sequence[Link], row_count: int) -> Integers:
    """The rows that have no key."""
    alone = np.ones(row_count, bool)
    for link in links:
        alone[link.rows] = False
    return np.flatnonzero(alone)


def bind(links: Sequence[Link], row_count: int) -> Integers:
    """Each row's group, where every row has a key.

    Groups are numbered by their lowest key, so the order of the rows has no say.
    """
    key_count, numbered = 0, []
    for _, (texts, codes) in links:
        rank = np.empty(len(texts), np.int64)
        rank[sorted(range(len(texts)), key=texts.__getitem__)] = np.arange(len(texts))
        numbered.append(key_count + rank[codes])
        key_count += len(texts)
    rows, keys = np.concatenate([link.rows for link in links]), np.concatenate(numbered)
    leader = np.arange(key_count)
    while True:
        lowest = np.full(row_count, key_count)
        np.minimum.at(lowest, rows, leader[keys])
        if (leader[keys] == lowest[rows]).all():
            return np.unique(lowest, return_inverse=True)[1]
        np.minimum.at(leader, leader[keys], lowest[rows])
        while (leader[leader] != leader).any():
            leader = leader[leader]
