"""Object storage as a tree of sources. Stamps come from the listing, so resume asks for no file."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO, Any

from medprep.errors import InputError, UsageError
from medprep.sources.archive import Archive
from medprep.sources.readers import Reader
from medprep.sources.tree import Entry, Rename, Source, Tree, walk_listing
from medprep.store.filesystems import REQUESTS_AT_ONCE, cause, connect

_WHOLE_BYTES = 32 << 20  # a larger object is read in ranges
_HEADER_BYTES = 64 << 10
_RANGE_BYTES = 4 << 20
_AHEAD_BYTES = 64 << 20
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "generation",
    "LastModified",
    "last_modified",
    "mtime",
    "created",
)


def open_remote_tree(url: str) -> Tree:
    if url.lower().endswith(".zip"):
        return Archive(url, partial(_open_archive, url))
    return RemoteTree(url)


class RemoteTree(Tree):
    def __init__(self, url: str) -> None:
        self._url = url
        self._system, self._root = connect(url)
        self._fetcher = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._coming: deque[tuple[Source, int]] = deque()
        self._fetching: dict[str, tuple[Future[bytes], int]] = {}
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteTree, (self._url,)

    def walk(self, rename: Rename | None = None, fold_case: bool = False) -> Iterator[Source]:
        try:
            listing = self._system.find(self._root, detail=True)
        except Exception as error:  # each storage's library has errors of its own
            raise UsageError(
                f"Cannot list {self._url}: {cause(error)}. Check the endpoint and the credentials."
            ) from None
        entries = (
            (key.removeprefix(self._root) or key.rpartition("/")[2], _entry(key, details))
            for key, details in listing.items()
            if details["type"] == "file" and not key.endswith("/")
        )
        return walk_listing(entries, rename, fold_case)

    def is_visible(self) -> bool:
        try:
            return bool(self._system.exists(self._root))
        except Exception:
            return False

    def fetch_ahead(self, sources: Sequence[Source], whole: bool = True) -> None:
        with self._turn:
            self._fetching.clear()
            self._coming = deque((source, _first_bytes(source, whole)) for source in sources)
            self._top_up()

    def open(self, source: Source, whole: bool = True) -> Reader:
        with self._turn:
            future, _ = self._fetching.pop(source.name, (None, 0))
            self._top_up()
        head = future.result() if future else self._get(source, 0, _first_bytes(source, whole))
        return _RangeReader(partial(self._get, source), source.size, head)

    def _top_up(self) -> None:
        while self._coming and len(self._fetching) < 2 * REQUESTS_AT_ONCE:
            if sum(size for _, size in self._fetching.values()) > _AHEAD_BYTES:
                return
            source, size = self._coming.popleft()
            self._fetching[source.name] = self._fetcher.submit(self._get, source, 0, size), size

    def _get(self, source: Source, start: int, end: int) -> bytes:
        try:
            return (
                bytes(self._system.cat_file(source.address, start=start, end=end))
                if end > start
                else b""
            )
        except Exception as error:
            # Its words may quote the key, which a row must not.
            raise InputError("unreadable", f"the storage answered {type(error).__name__}") from None


class _RangeReader:
    """Keeps the last range, so that small reads near each other cost one request."""

    def __init__(self, get: Any, size: int, head: bytes) -> None:
        self.size: int | None = size
        self._get, self._end, self._held = get, size, (0, head)

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self._end)
        start, data = self._held
        if offset >= end:
            return b""
        if not start <= offset <= end <= start + len(data):
            ahead = min(max(end, offset + _RANGE_BYTES), self._end)
            start, data = self._held = offset, self._get(offset, ahead)
        return data[offset - start : end - start]

    def close(self) -> None:
        self._held = 0, b""


def _first_bytes(source: Source, whole: bool) -> int:
    return source.size if whole and source.size <= _WHOLE_BYTES else min(source.size, _HEADER_BYTES)


def _entry(key: str, details: dict[str, Any]) -> Entry:
    version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
    return Entry(details["size"], f"{details['size']}:{version}", key)


def _open_archive(url: str) -> IO[bytes]:
    system, path = connect(url)
    try:
        file: IO[bytes] = system.open(path, "rb", block_size=_RANGE_BYTES)
    except Exception as error:
        raise UsageError(f"Cannot open {url}: {cause(error)}.") from None
    return file
