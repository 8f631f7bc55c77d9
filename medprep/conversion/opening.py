"""Opens a source as the kind of image that `--input` names, and puts its failures into words."""

import os
import traceback
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from medprep.dicom.dictionary import keyword_of
from medprep.dicom.file import DicomFile
from medprep.dicom.headers import Header, HeaderPolicy
from medprep.dicom.values import Values
from medprep.errors import InputError, MedprepError
from medprep.formats.plain import plain_kind, read_plain_header
from medprep.recipe import Recipe
from medprep.records import Image, Plane
from medprep.settings import MAX_PIXELS
from medprep.sources.readers import Reader

if TYPE_CHECKING:
    from medprep.imaging.frame import Frame

_LARGEST_PLAIN_FILE = 2 << 30


class ImageFile(Protocol):
    notes: set[str]

    def describe(self) -> Image: ...
    def values(self, tag: int) -> Values: ...
    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]: ...
    def frame(self, index: int) -> "Frame": ...
    def close(self) -> None: ...


def open_image(reader: Reader, recipe: Recipe) -> ImageFile:
    """The file takes over the reader, and closes it."""
    try:
        return DicomFile(reader) if recipe.input == "dicom" else PlainFile(reader, recipe.input)
    except BaseException:
        reader.close()
        raise


def as_failure(error: Exception) -> InputError:
    """Whatever went wrong with one source, in words that hold no name or identifier."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, MedprepError):
        raise error  # not this source's fault
    if isinstance(error, OSError):
        return InputError(
            "unreadable", os.strerror(error.errno) if error.errno else "a read failed"
        )
    if isinstance(error, MemoryError):
        return InputError("too-large", "there is not enough memory for it; try fewer --jobs")
    traceback.print_exception(error)  # a worker's output is shown only with --verbose
    return InputError("unexpected", f"{type(error).__name__} in medprep; --verbose shows where")


class PlainFile:
    """A greyscale PNG or TIFF, whose greys are stored values with no other meaning."""

    def __init__(self, reader: Reader, kind: str) -> None:
        if plain_kind(reader) != kind:
            raise InputError("not-image", f"it is not a {kind.upper()} file")
        self._reader = reader
        self._header = read_plain_header(reader, kind)
        self.notes: set[str] = set()

    def describe(self) -> Image:
        kind, rows, columns, bits, grey, pages = self._header
        if not grey or bits not in (8, 16):
            raise InputError("unsupported", f"--input {kind} takes greyscale of 8 or 16 bits")
        if not 0 < rows * columns <= MAX_PIXELS or (self._reader.size or 0) > _LARGEST_PLAIN_FILE:
            raise InputError(
                "too-large", f"it is {rows:,} x {columns:,}; the limits are {MAX_PIXELS:,} pixels "
                "and 2 GiB",
            )  # fmt: skip
        return Image(rows, columns, [Plane()] * pages, syntax=kind)

    def values(self, tag: int) -> Values:
        value = self._attributes.get(keyword_of(tag))
        return () if value is None else (value,)

    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]:
        return self._attributes, set()

    def frame(self, index: int) -> "Frame":
        import imagecodecs

        from medprep.imaging.frame import Calibration, Frame

        header = self._header
        try:
            if header.kind == "png":
                stored = imagecodecs.png_decode(self._data)
            else:
                stored = imagecodecs.tiff_decode(self._data, index)
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError("damaged", f"it cannot be decoded ({error})") from None
        if stored.ndim == 3:  # a PNG that names one grey as transparent
            stored = stored[..., 0].copy()
        return Frame(stored, Calibration(), header.bits)

    def close(self) -> None:
        self._reader.close()

    @property
    def _attributes(self) -> Header:
        _, rows, columns, bits, _, pages = self._header
        return {"Rows": rows, "Columns": columns, "BitsStored": bits, "NumberOfFrames": pages}

    @cached_property
    def _data(self) -> bytes:
        return self._reader.read(0, _LARGEST_PLAIN_FILE)
