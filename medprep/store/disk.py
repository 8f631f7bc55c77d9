"""A local folder in which files appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import IO

from medprep.errors import InputError, OutputError

_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
_MOST_TRIES = 5
_serial = count()


class Disk:
    """Files named by `/`-separated paths under one folder."""

    is_local = True

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.writer = ""  # marks temporary files, so that a run clears only those of its own kind

    def __getstate__(self) -> dict[str, str]:
        # A worker on another machine has another working directory.
        return {"folder": os.path.abspath(self.folder), "writer": self.writer}

    def locate(self, path: str) -> str:
        return os.path.join(self.folder, path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.locate(path))

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.locate(folder) or ".")
        except OSError:
            return []

    def open(self, path: str) -> IO[bytes]:
        return open(self.locate(path), "rb")

    def write(self, path: str, data: bytes | memoryview) -> None:
        target = self.locate(path)
        temporary = self._temporary(target)
        try:
            descriptor = _create(temporary)
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            finally:
                os.close(descriptor)
            os.replace(temporary, target)
        except OSError as error:
            with suppress(OSError):
                os.unlink(temporary)
            raise explain(error, target) from error

    @contextmanager
    def building(self, path: str) -> Iterator[Path]:
        """A scratch file that becomes `path` when the block ends, unless the block removed it."""
        target = self.locate(path)
        temporary = Path(self._temporary(target))
        try:
            os.close(_create(str(temporary)))
            yield temporary
            if temporary.exists():
                os.replace(temporary, target)
        except OSError as error:
            raise explain(error, target) from error
        finally:
            with suppress(OSError):
                temporary.unlink()

    def write_soon(self, path: str, data: bytes) -> None:
        """`write`, which may go on in the background until `flush`."""
        self.write(path, data)

    def flush(self) -> None:
        """Wait until everything given to `write_soon` is stored."""

    def remove(self, path: str) -> None:
        """Remove a file, and the folders that this leaves empty."""
        try:
            os.unlink(self.locate(path))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise explain(error, self.locate(path)) from error
        with suppress(OSError):
            while path := path.rpartition("/")[0]:
                os.rmdir(self.locate(path))

    def remove_empty_folders(self, folder: str) -> None:
        for inner, _, names in os.walk(self.locate(folder), topdown=False):
            if not names:
                with suppress(OSError):
                    os.rmdir(inner)

    def sweep(self, folder: str) -> None:
        """Remove the temporary files that a killed writer left in a folder."""
        for name in self.names(folder):
            if name.startswith(f".medprep-{self.writer}-") and name.endswith(".tmp"):
                self.remove(f"{folder}/{name}" if folder else name)

    def files_under(self, folder: str) -> Iterator[str]:
        for inner, _, names in os.walk(self.locate(folder)):
            below = Path(inner).relative_to(self.locate(folder))
            yield from ((folder / below / name).as_posix() for name in names)

    def census(self) -> Callable[[str], bool]:
        """A test of whether a file exists that is cheap for many: it lists each folder once."""
        listing = lru_cache(maxsize=64)(lambda folder: frozenset(self.names(folder)))

        def exists(path: str) -> bool:
            folder, _, name = path.rpartition("/")
            return name in listing(folder)

        return exists

    def free_bytes(self) -> int | None:
        return shutil.disk_usage(self._nearest_existing()).free

    def ignores_case(self) -> bool:
        """Told without writing, from a name that is already on this file system."""
        folder = self._nearest_existing()
        with suppress(OSError, StopIteration), os.scandir(folder) as entries:
            names = chain((entry.path for entry in entries), [str(folder)])
            path = next(p for p in map(Path, names) if p.name != p.name.swapcase())
            return path.samefile(path.with_name(path.name.swapcase()))
        return False

    def _nearest_existing(self) -> Path:
        folder = Path(self.folder).absolute()
        return next(path for path in (folder, *folder.parents) if os.path.exists(path))

    def _temporary(self, target: str) -> str:
        name = f".medprep-{self.writer}-{os.getpid()}-{next(_serial)}.tmp"
        return os.path.join(os.path.dirname(target), name)


def _create(path: str) -> int:
    """Open a new file. Its folder may be removed by another worker for as long as it is empty."""
    for _ in range(_MOST_TRIES):
        try:
            return os.open(path, _WRITE_FLAGS, 0o666)
        except FileNotFoundError:
            with suppress(FileNotFoundError, FileExistsError):
                os.makedirs(os.path.dirname(path))
    return os.open(path, _WRITE_FLAGS, 0o666)


def explain(error: OSError, target: str) -> OutputError | InputError:
    """A failed write as one input's fault, or as the end of the run."""
    cause = os.strerror(error.errno) if error.errno else str(error)
    if error.errno in (errno.ENAMETOOLONG, errno.EILSEQ):
        return InputError("bad-name", f"its output cannot be named ({cause}); rename it")
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some space and run the command again: finished work is kept."
    else:
        remedy = "Use --out to name a place that you can write to."
    return OutputError(f"Cannot write {target}: {cause}. {remedy}")
