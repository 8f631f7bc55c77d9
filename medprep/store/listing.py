"""Tells whether files exist from listings of their folders, which is cheap for millions."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Protocol

from medprep.runner.overlap import Overlap


class Listable(Protocol):
    is_local: bool

    def names(self, folder: str) -> list[str]: ...

    def walk(self, folder: str) -> Iterator[tuple[str, list[str], list[str]]]: ...


class Listings:
    """Lists folders as they are asked about. If that waits, it lists a top-level folder in full."""

    def __init__(self, disk: Listable) -> None:
        self._disk, self._overlap = disk, Overlap()
        self._listings: dict[str, array[int]] = {}
        self._walked: set[str] = set()

    def has(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder not in self._listings:
            self._list(folder)
        listing, wanted = self._listings[folder], hash(name)
        place = bisect_left(listing, wanted)
        return place < len(listing) and listing[place] == wanted

    def _list(self, folder: str) -> None:
        top = folder.partition("/")[0]
        if top and top not in self._walked and (self._overlap.pays or not self._disk.is_local):
            self._walked.add(top)
            for inner, files, folders in self._disk.walk(top):
                self._listings.setdefault(inner, _hashes(files + folders))
        if folder not in self._listings:  # the walk follows no links
            is_absent = top in self._walked and (folder == top or not self.has(folder))
            names = [] if is_absent else self._overlap.call(self._disk.names, folder)
            self._listings[folder] = _hashes(names)


def _hashes(names: Iterable[str]) -> "array[int]":
    """A tenth of the memory that the names would take."""
    return array("q", sorted(map(hash, names)))
