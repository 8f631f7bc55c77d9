"""A local folder, or one file, as a tree of sources."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from medprep.errors import UsageError
from medprep.sources.readers import FileReader, Reader
from medprep.sources.tree import (
    ROOT,
    Child,
    Entry,
    Rename,
    Source,
    Tree,
    name_children,
    own_outputs,
)
from medprep.store.disk import Disk

_LOOP = Entry(problem=("skipped", "link-loop", "a link that leads back to itself"))


class Folder(Tree):
    """Links are followed, except around a loop."""

    def __init__(self, root: str, only: str | None = None) -> None:
        self._root = os.path.join(os.path.abspath(root), "")
        self._only = only

    def walk(self, rename: Rename | None = None, fold_case: bool = False) -> Iterator[Source]:
        try:
            listing = {self._only: False} if self._only else self._list("")
            real = Path(self._root).resolve()
            above = {_identity(folder) for folder in (real, *real.parents)}
        except OSError as error:
            raise UsageError(f"Cannot read {self._root}: {error.strerror}.") from error
        trail = [(name_children(listing, rename, fold_case), ROOT, above)]
        while trail:
            members, parent, above = trail[-1]
            child: Child | None = next(members, None)
            if child is None:
                trail.pop()
                continue
            path = parent.path + child.original
            try:
                if not child.is_folder:
                    yield parent.source(child, _entry(os.stat(self._root + path)))
                elif (identity := _identity(self._root + path)) in above:
                    yield parent.source(child, _LOOP)
                else:
                    inner = name_children(self._list(path), rename, fold_case)
                    trail.append((inner, parent.descend(child), above | {identity}))
            except OSError as error:
                yield parent.source(child, self._unreadable(path, error))

    def open(self, source: Source, whole: bool = True) -> Reader:
        return FileReader(open(self._root + source.path, "rb", buffering=0))

    def is_visible(self) -> bool:
        return bool(Disk(self._root).names(""))  # a mount point with nothing mounted is empty

    def _list(self, path: str) -> dict[str, bool]:
        listing = {}
        with os.scandir(self._root + path) as entries:
            for entry in entries:
                listing[entry.name] = False
                with suppress(OSError):  # looking at it as a file gives it its row
                    listing[entry.name] = entry.is_dir()
        for name in own_outputs(listing, Disk(self._root + path).names):
            listing.pop(name, None)
        return {name: folder for name, folder in listing.items() if not _is_temporary(name)}

    def _unreadable(self, path: str, error: OSError) -> Entry:
        if error.errno == errno.ELOOP:
            return _LOOP
        broken = error.errno == errno.ENOENT and os.path.islink(self._root + path)
        cause = "a link to something that is not there" if broken else error.strerror
        return Entry(problem=("failed", "unreadable", str(cause)))


def _entry(status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        return Entry(problem=("skipped", "not-a-file", "a pipe, socket or device"))
    return Entry(status.st_size, f"{status.st_size}:{status.st_mtime_ns}")


def _identity(folder: str | Path) -> tuple[int, int | str]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino or os.path.realpath(folder)  # some mounts have no inodes


def _is_temporary(name: str) -> bool:
    return name.startswith(".medprep-") and name.endswith(".tmp")
