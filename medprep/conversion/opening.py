"""Opens a source as the kind of image that `--input` names, and puts its failures into words."""

import os
import re
import traceback
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

from medprep.conditions import Condition
from medprep.dicom.dictionary import keyword_of, parse_tag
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
# As in UW-Madison's slice_0001_266_266_1.50_1.50.png: width, height, and a pixel's two sides in mm.
_SIZE_AND_SPACING = re.compile(r"_([0-9]+)_([0-9]+)_([0-9]+\.[0-9]+)_([0-9]+\.[0-9]+)\.\w+$")


class ImageFile(Protocol):
    """What `DicomFile` and `PlainFile` have in common."""

    notes: set[str]
    when: int

    def describe(self) -> Image: ...
    def values(self, tag: int) -> Values: ...
    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]: ...
    def check_pixels(self) -> None: ...
    def frame(self, index: int) -> "Frame": ...
    def close(self) -> None: ...


def open_image(reader: Reader, recipe: Recipe, path: str = "") -> ImageFile:
    """Return the source, set to be read as the recipe asks. It takes over the reader.

    `path` is the source's own: the name of a PNG file may hold its pixel spacing.
    """
    try:
        file = (
            DicomFile(reader) if recipe.input == "dicom" else PlainFile(reader, recipe.input, path)
        )
        file.when = recipe.first_when(partial(meets, file)) if recipe.when else 0
    except BaseException:
        reader.close()
        raise
    if isinstance(file, DicomFile):
        own = recipe.variants[file.when]
        file.unpacks_mosaic = recipe.needs_stacks
        file.as_suv, file.for_display = own.suv, not own.keeps_values
    return file


def meets(file: ImageFile, condition: Condition) -> bool:
    """Whether a file's header meets a condition."""
    values = file.values(parse_tag(condition.keyword, "--where"))
    return condition.holds([value for value in values if value is not None])


def as_failure(error: Exception) -> InputError:
    """Return whatever went wrong with one source, in words that hold no name or identifier."""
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

    when = 0

    def __init__(self, reader: Reader, kind: str, path: str) -> None:
        if plain_kind(reader) != kind:
            raise InputError("not-image", f"it is not a {kind.upper()} file")
        self._reader, self._path = reader, path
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
        return Image(
            rows, columns, [Plane(spacing=self._spacing())] * pages, syntax=kind, when=self.when
        )

    def values(self, tag: int) -> Values:
        value = self._attributes.get(keyword_of(tag))
        return () if value is None else (value,)

    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]:
        return self._attributes, set()

    def check_pixels(self) -> None:
        """Only decoding tells."""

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
        _, rows, columns, bits, _, pages = self._header
        return {"Rows": rows, "Columns": columns, "BitsStored": bits, "NumberOfFrames": pages}

    @cached_property
    def _data(self) -> bytes:
        return self._reader.read(0, _LARGEST_PLAIN_FILE)
