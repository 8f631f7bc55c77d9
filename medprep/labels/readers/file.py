"""What a reader is given: one open file, and the flags that bear on reading it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from medprep.sources.readers import Reader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_HEAD_BYTES = 2048


@dataclass(frozen=True)
class ReadOptions:
    id_columns: Sequence[str] = ()
    class_column: str | None = None
    rle_columns: Sequence[str] = ()
    threshold: float | None = None


@dataclass
class LabelFile:
    path: Path
    """A table is opened by it. For any other file it is only a name."""
    reader: Reader
    options: ReadOptions
    headers_only: bool = False
    """Whether a volume's voxels may be left unread, as if it held no structure."""

    @cached_property
    def head(self) -> bytes:
        """Its first bytes, from which its format is told."""
        return self.reader.read(0, _HEAD_BYTES)

    def is_named(self, *endings: str) -> bool:
        return self.path.name.lower().endswith(endings)

    def stream(self) -> IO[bytes]:
        """Return its bytes as a file, from the start."""
        return io.BufferedReader(_Stream(self.reader), 1 << 16)


class _Stream(io.RawIOBase):
    name = ""  # which pydicom asks for

    def __init__(self, reader: Reader) -> None:
        self._reader, self._place = reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._reader.size or 0)[whence]
        return self._place

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._reader.read(self._place, len(view))
        view[: len(data)] = data
        self._place += len(data)
        return len(data)
