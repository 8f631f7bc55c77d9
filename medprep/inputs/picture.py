"""What PNG and TIFF share: greys that are stored values, with no other meaning."""

import re
import struct
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from medprep.errors import InputError
from medprep.inputs.dicom.dictionary import keyword_of
from medprep.inputs.dicom.headers import Header, HeaderPolicy
from medprep.inputs.dicom.values import Values
from medprep.inputs.image_file import ImageFile
from medprep.records import ImageHeader, Plane
from medprep.settings import MAX_PIXELS
from medprep.sources.readers import Reader

if TYPE_CHECKING:
    from medprep.imaging.frame import Array, Frame

_LARGEST_FILE = 2 << 30
# As in UW-Madison's slice_0001_266_266_1.50_1.50.png: width, height, and a pixel's two sides in mm.
_SIZE_AND_SPACING = re.compile(r"_([0-9]+)_([0-9]+)_([0-9]+\.[0-9]+)_([0-9]+\.[0-9]+)\.\w+$")


class PictureHeader(NamedTuple):
    rows: int
    columns: int
    bits: int
    grey: bool
    pages: int = 1  # of this size, from the first on


class PictureFile(ImageFile):
    """A kind of picture says how its files start, and reads their header and their pages."""

    kind: ClassVar[str]
    starts: ClassVar[tuple[bytes, ...]]

    def __init__(self, reader: Reader, path: str = "") -> None:
        super().__init__(reader, path)
        head = reader.read(0, 132)
        if not head.startswith(self.starts) or head[128:] == b"DICM":  # a preamble may be anything
            raise InputError("not-image", f"it is not a {self.kind.upper()} file")
        try:
            self._header = self.read_header()
        except (struct.error, KeyError):
            raise InputError("damaged", f"its {self.kind.upper()} header is cut short") from None

    @abstractmethod
    def read_header(self) -> PictureHeader: ...

    @abstractmethod
    def decode(self, data: bytes, page: int) -> "Array": ...

    def describe(self) -> ImageHeader:
        rows, columns, bits, grey, pages = self._header
        if not grey or bits not in (8, 16):
            raise InputError("unsupported", f"--input {self.kind} takes greyscale of 8 or 16 bits")
        if not 0 < rows * columns <= MAX_PIXELS or (self._reader.size or 0) > _LARGEST_FILE:
            limits = f"the limits are {MAX_PIXELS:,} pixels and 2 GiB"
            raise InputError("too-large", f"it is {rows:,} x {columns:,}; {limits}")
        planes = [Plane(spacing=self._spacing())] * pages
        return ImageHeader(rows, columns, planes, syntax=self.kind, when=self.when)

    def measure(self) -> tuple[tuple[int, int], str]:
        return (self._header.rows, self._header.columns), ""  # even where `describe` refuses

    def values(self, tag: int) -> Values:
        value = self._attributes.get(keyword_of(tag))
        return () if value is None else (value,)

    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]:
        return self._attributes, set()

    def frame(self, index: int) -> "Frame":
        from medprep.imaging.frame import Calibration, Frame  # loads numpy

        try:
            stored = self.decode(self._data, index)
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError("damaged", f"it cannot be decoded ({error})") from None
        return Frame(stored, Calibration(), self._header.bits)

    def _spacing(self) -> tuple[float, float] | None:
        """Return the spacing that its name gives, if the size there is its own."""
        if not (match := _SIZE_AND_SPACING.search(self._path)):
            return None
        width, height, across, down = map(float, match.groups())
        if {width, height} != {self._header.columns, self._header.rows} or not (across and down):
            return None
        self.notes.add("spacing-from-name")
        return (down, across) if width == self._header.columns else (across, down)

    @property
    def _attributes(self) -> Header:
        rows, columns, bits, _, pages = self._header
        return {"Rows": rows, "Columns": columns, "BitsStored": bits, "NumberOfFrames": pages}

    @cached_property
    def _data(self) -> bytes:
        return self._reader.read(0, _LARGEST_FILE)
