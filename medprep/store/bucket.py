"""Object storage as an output. An upload appears whole or not at all, so it needs no renaming."""

import errno
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from medprep.errors import OutputError
from medprep.store.disk import Disk, explain
from medprep.store.filesystems import REQUESTS_AT_ONCE, cause, connect

_UNSENT_BYTES = 64 << 20


class Bucket(Disk):
    is_local = False

    def __init__(self, url: str, writer: str = "") -> None:
        super().__init__(url.rstrip("/"))
        self.writer = writer
        self._system, self._root = connect(url)
        self._uploader = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._uploads: deque[tuple[Future[None], int]] = deque()
        self._turn = threading.Lock()
        if hasattr(self._system, "auto_mkdir"):  # a file system with real folders
            self._system.auto_mkdir = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.folder, self.writer)

    def locate(self, path: str) -> str:
        return f"{self.folder}/{path}"

    def exists(self, path: str) -> bool:
        with self._explained(path):
            return bool(self._system.exists(self._key(path)))

    def names(self, folder: str) -> list[str]:
        with self._explained(folder), suppress(FileNotFoundError):
            listing = self._system.ls(self._key(folder), detail=False)
            return [name.rstrip("/").rpartition("/")[2] for name in listing]
        return []

    def open(self, path: str) -> IO[bytes]:
        with self._explained(path), suppress(FileNotFoundError):
            file: IO[bytes] = self._system.open(self._key(path), "rb", block_size=8 << 20)
            return file
        raise FileNotFoundError(errno.ENOENT, "No such object")

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._explained(path):
            self._system.pipe_file(self._key(path), bytes(data))

    def write_soon(self, path: str, data: bytes) -> None:
        with self._turn:
            self._uploads.append((self._uploader.submit(self.write, path, data), len(data)))
            while len(self._uploads) > 4 * REQUESTS_AT_ONCE or (
                sum(size for _, size in self._uploads) > _UNSENT_BYTES
            ):
                self._uploads.popleft()[0].result()

    def flush(self) -> None:
        with self._turn:
            while self._uploads:
                self._uploads.popleft()[0].result()

    @contextmanager
    def building(self, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="medprep-") as folder:
            scratch = Path(folder, "scratch")
            try:
                yield scratch
            except OSError as error:
                raise explain(error, str(scratch)) from error
            if scratch.exists():
                with self._explained(path):
                    self._system.put_file(str(scratch), self._key(path))

    def remove(self, path: str) -> None:
        with self._explained(path), suppress(FileNotFoundError):
            self._system.rm_file(self._key(path))

    def sweep(self, folder: str) -> None:
        pass

    def files_under(self, folder: str) -> Iterator[str]:
        with self._explained(folder):
            keys = self._system.find(self._key(folder))
        return (key.removeprefix(self._root).lstrip("/") for key in keys)

    def census(self) -> Callable[[str], bool]:
        """One paged listing for each top-level folder, and no request for any file."""
        listing = cache(lambda top: frozenset(self.files_under(top)))
        return lambda path: path in listing(path.partition("/")[0])

    def free_bytes(self) -> None:
        return None

    def ignores_case(self) -> bool:
        return False

    def _key(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each storage's library has errors of its own
            raise OutputError(
                f"Cannot use {self.locate(path)}: {cause(error)}. Check that the bucket exists, "
                "the endpoint and the credentials, then run again: finished work is kept."
            ) from None
