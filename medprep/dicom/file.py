"""One open DICOM file. Its pixels are untouched until a frame is asked for."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from medprep.dicom.attributes import Attributes
from medprep.dicom.description import describe, kinds
from medprep.dicom.elements import Stop
from medprep.dicom.groups import FunctionalGroups
from medprep.dicom.headers import Header, HeaderPolicy
from medprep.dicom.layout import Layout, read_layout
from medprep.dicom.parser import parse, read_trailer
from medprep.dicom.values import Values
from medprep.errors import InputError
from medprep.records import Image
from medprep.sources.readers import Reader

if TYPE_CHECKING:
    from medprep.dicom.pixels import Pixels
    from medprep.imaging.frame import Frame

_DICOMDIR = "1.2.840.10008.1.3.10"


class DicomFile:
    def __init__(self, reader: Reader) -> None:
        self._source = reader
        self._parsed = parse(reader)
        self.attributes = self._parsed.attributes
        self.notes = self.attributes.notes

    def describe(self) -> Image:
        """Raises `no-pixels` for a file that holds no image."""
        self.notes.update(kinds(self.attributes))
        return describe(self._groups, self._layout, self._parsed.syntax)

    def values(self, tag: int) -> Values:
        return self.attributes.values_at(tag)

    def header(self, policy: HeaderPolicy) -> tuple[Header, set[str]]:
        """The header, and notes on the values in it."""
        if self._parsed.pixels and policy.reaches_past_pixels:
            with suppress(InputError):  # a header can be shown though its pixels are damaged
                read_trailer(self._parsed, self._pixels.end)
        attributes = Attributes(self.attributes.elements, self.attributes.encoding, set())
        return policy.header(attributes), attributes.notes

    def frame(self, index: int) -> "Frame":
        return self._pixels.frame(index)

    def close(self) -> None:
        self._parsed.reader.close()
        self._source.close()

    @cached_property
    def _at(self) -> Stop:
        at = self._parsed.pixels
        if at is not None and at.length:
            return at
        if self.attributes.text("MediaStorageSOPClassUID") == _DICOMDIR:
            raise InputError("no-pixels", "it is an index (DICOMDIR)")
        modality = self.attributes.text("Modality")
        kind = f" (modality {modality})" if modality.isupper() and len(modality) <= 8 else ""
        raise InputError("no-pixels", f"it has no pixel data{kind}")

    @cached_property
    def _layout(self) -> Layout:
        return read_layout(self.attributes, self._at)

    @cached_property
    def _groups(self) -> FunctionalGroups:
        return FunctionalGroups(self.attributes, self._layout.frames)

    @cached_property
    def _pixels(self) -> "Pixels":
        from medprep.dicom.pixels import Pixels  # reading headers alone needs no codec

        return Pixels(self._parsed, self._at, self._layout, self._groups)
