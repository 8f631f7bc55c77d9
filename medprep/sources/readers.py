"""Random access to a source's bytes, without holding more of them than is asked for."""

import io
import os
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Protocol

from medprep.errors import InputError

_BLOCK = 1 << 20
_IN_MEMORY = 32 << 20
_FREE_INFLATION = 1 << 30
_MOST_RATIO = 100


class Reader(Protocol):
    size: int | None  # unknown for a stream

    def read(self, offset: int, length: int) -> bytes:
        """Fewer bytes than asked for means that the source ends there. Safe from threads."""

    def close(self) -> None: ...


class BytesReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size: int | None = len(data)

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]

    def close(self) -> None:
        self._data = b""


class FileReader:
    """An open file, whose first `head` bytes are read at once."""

    def __init__(self, file: IO[bytes], head: int = 0) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._head = file.read(head)
        self._end = file.seek(0, io.SEEK_END)
        self.size: int | None = self._end
        if len(self._head) >= self._end:
            file.close()

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self._end - offset)  # so that a false length takes no memory
        if length <= 0:
            return b""
        if offset + length <= len(self._head):
            return self._head[offset : offset + length]
        data = self._read_some(offset, length)
        while len(data) < length and (
            more := self._read_some(offset + len(data), length - len(data))
        ):
            data += more
        return data

    def _read_some(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):  # one call, and threads need not take turns
            return os.pread(self._file.fileno(), length, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)

    def close(self) -> None:
        self._head = b""
        self._file.close()


class InflatingReader:
    """A compressed stream, inflated only as far as it is read, and to disk once that is far."""

    def __init__(self, pull: Callable[[int], bytes], packed: int, size: int | None = None) -> None:
        """`pull(n)` gives at most `n` more bytes, and none at the end."""
        self.size = size
        self._pull = pull
        self._packed = packed
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._have = 0
        self._lock = threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        end = offset + length if self.size is None else min(offset + length, self.size)
        refuse_bomb(end, self._packed)
        with self._lock:
            self._spool.seek(self._have)
            while self._have < end and (block := self._pull(min(_BLOCK, end - self._have + 4096))):
                self._have += self._spool.write(block)
            self._spool.seek(offset)
            return self._spool.read(max(0, min(length, self._have - offset)))

    def close(self) -> None:
        self._spool.close()


def refuse_bomb(inflated: int, packed: int) -> None:
    if inflated > max(_FREE_INFLATION, _MOST_RATIO * packed):
        raise InputError(
            "too-large",
            f"{packed:,} compressed bytes claim to hold {inflated:,}; above 1 GiB the limit is "
            f"{_MOST_RATIO} times. If it is real, unpack it first",
        )


def holds(reader: Reader, end: int) -> bool:
    """Whether the source has at least this many bytes."""
    return end <= reader.size if reader.size is not None else bool(reader.read(end - 1, 1))
