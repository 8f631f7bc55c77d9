"""A header as plain JSON values, under a privacy level."""

import re
from collections.abc import Iterable
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from medprep.inputs.dicom.allowed import DESCRIPTIVE, LINKING, TECHNICAL
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.dictionary import keyword_of, parse_tag, tag_of, vr_of
from medprep.inputs.dicom.elements import PIXEL_TAGS, Element
from medprep.inputs.dicom.values import BINARY_VRS, Value, Values
from medprep.records import ImageHeader

if TYPE_CHECKING:
    from medprep.privacy.pseudonyms import Pseudonyms

Header = dict[str, Any]
_Converted = tuple[str, Any, frozenset[str]]  # keyword (blank if left out), value, notes

_OLDEST = 90
_STANDARD_UIDS = "1.2.840.10008."
_MOST_VALUES = 1 << 16  # more is bulk data
_SHORT_BINARY = 64
_REMEMBERED, _REMEMBERED_BYTES = 4096, 2048


class HeaderPolicy:
    """What may be shown of a header, and in what form."""

    def __init__(
        self, privacy: str, keep: Iterable[str] = (), pseudonyms: "Pseudonyms | None" = None
    ) -> None:
        self._keeps_all = privacy == "keep"
        self._kept = {parse_tag(typed, "--keep-tag") for typed in keep}
        descriptive = DESCRIPTIVE[1:] if pseudonyms else DESCRIPTIVE
        self._allowed = {tag_of(keyword) for keyword in (*TECHNICAL, *LINKING, *descriptive)}
        self._allowed |= self._kept
        self.pseudonyms = pseudonyms
        self.reaches_past_pixels = self._keeps_all or any(t > max(PIXEL_TAGS) for t in self._kept)
        # Nearly all elements repeat from one slice to the next, so conversions are remembered.
        self._memory: dict[object, dict[tuple[int, Element], _Converted]] = {}

    def header(self, attributes: Attributes, whole: bool = False) -> Header:
        """Return the attributes that may be shown, by keyword; with `whole`, all of them."""
        whole = whole or self._keeps_all
        context = attributes.encoding, attributes.charset, attributes.signed, whole
        if len(self._memory) > 64 or len(self._memory.get(context, ())) > _REMEMBERED:
            self._memory.clear()
        memory = self._memory.setdefault(context, {})
        elements, header = attributes.elements, {}
        is_shown = repeat(True) if whole else map(self._allowed.__contains__, elements)
        for entry in compress(elements.items(), is_shown):
            converted = memory.get(entry) or self._learn(entry, attributes, whole, memory)
            keyword, value, notes = converted
            if keyword:
                header[keyword] = value
            if notes:
                attributes.notes.update(notes)
        return header

    def shown(self, tag: int, values: Values) -> Values:
        """Return one attribute's values as an output may show them."""
        return tuple(self._disguise(tag, value) for value in values)

    def identify(self, image: ImageHeader) -> tuple[ImageHeader, list[tuple[str, str, str]]]:
        """Return the image with its identifiers as they may be shown, and their originals."""
        if not self.pseudonyms:
            return image, []
        uid = self.pseudonyms.uid
        shown = replace(
            image,
            patient=self.pseudonyms.id(image.patient),
            study=uid(image.study),
            series=uid(image.series),
            instance=uid(image.instance),
            frame_of_reference=uid(image.frame_of_reference),
        )
        originals = [
            ("PatientID", shown.patient, image.patient),
            ("StudyInstanceUID", shown.study, image.study),
            ("SeriesInstanceUID", shown.series, image.series),
            ("SOPInstanceUID", shown.instance, image.instance),
        ]
        return shown, [row for row in originals if row[1]]

    def _learn(
        self,
        entry: tuple[int, Element],
        attributes: Attributes,
        whole: bool,
        memory: dict[tuple[int, Element], _Converted],
    ) -> _Converted:
        tag, (stated, data) = entry
        file_notes, attributes.notes = attributes.notes, set()
        try:
            keyword, value = self._convert(attributes, tag, whole)
            converted = keyword, value, frozenset(attributes.notes)
        finally:
            attributes.notes = file_notes
        depends_on_creator = tag >> 16 & 1 and stated in (b"", b"UN")
        if len(data) <= _REMEMBERED_BYTES and not depends_on_creator:
            memory[entry] = converted
        return converted

    def _convert(self, attributes: Attributes, tag: int, whole: bool) -> tuple[str, Any]:
        keyword, vr, data = keyword_of(tag), attributes.vr_at(tag), attributes.elements[tag][1]
        if not tag & 0xFFFF or keyword == "LUTData":  # a group's length, or bulk data
            return "", None
        if vr == "SQ":
            items = attributes.items_at(tag) or []
            return keyword, [
                self.header(item, whole or tag in self._kept) for item in items
            ] or None
        if vr in BINARY_VRS:
            # Only a private value of unknown type can be more than bulk data.
            text = _unknown_as_text(data) if vr == "UN" else None
            return (keyword, text) if text or not data else ("", None)
        values = self.shown(tag, attributes.values_at(tag))
        if len(values) > _MOST_VALUES:
            return "", None
        return keyword, list(values) if len(values) > 1 else values[0] if values else None

    def _disguise(self, tag: int, value: Value) -> Value:
        if value is None or self._keeps_all:
            return value
        keyword = keyword_of(tag)
        if keyword == "PatientAge":
            age = re.fullmatch(r"([0-9]{1,3}) ?([DWMY]?)", str(value).upper())
            is_old = age and age[2] in ("Y", "") and int(age[1]) >= _OLDEST
            return f"{_OLDEST:03}Y" if is_old else value if age else None
        if self.pseudonyms and keyword in ("PatientID", "OtherPatientIDs"):
            return self.pseudonyms.id(str(value))
        if self.pseudonyms and vr_of(tag) == "UI":
            names_a_format = keyword.endswith(("ClassUID", "SyntaxUID"))
            if not (names_a_format and str(value).startswith(_STANDARD_UIDS)):
                return self.pseudonyms.uid(str(value))
        return value


def _unknown_as_text(data: bytes) -> str | None:
    text = data.rstrip(b"\0 ").decode("latin-1")
    if text and text.isascii() and text.isprintable():
        return text
    return f"0x{data.hex()}" if 0 < len(data) <= _SHORT_BINARY else None
