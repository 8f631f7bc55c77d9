"""A data set whose attributes are read by keyword. Empty ones count as absent."""

from collections.abc import Iterable

from medprep.inputs.dicom.dictionary import private_vr_of, tag_of, vr_of
from medprep.inputs.dicom.elements import (
    Element,
    Encoding,
    IncompleteError,
    split_items,
    starts_like_sequence,
)
from medprep.inputs.dicom.private import Private
from medprep.inputs.dicom.values import BINARY_VRS, Values, as_meant, to_values

_CHARSET, _PIXEL_REPRESENTATION = 0x00080005, 0x00280103

# Nearly all elements repeat from one slice to the next, so their values and notes are remembered.
_memory: dict[object, tuple[Values, str]] = {}
_REMEMBERED, _REMEMBERED_BYTES = 4096, 256


class Attributes:
    """A file's data set, or an item of a sequence. Values are decoded when they are asked for."""

    def __init__(
        self,
        elements: dict[int, Element],
        encoding: Encoding,
        notes: set[str],
        parent: "Attributes | None" = None,
    ) -> None:
        self.elements = elements
        self.encoding = encoding
        self.notes = notes  # shared by a file's items: whatever was odd in what has been read
        self.depth: int = parent.depth + 1 if parent else 0
        self.charset: bytes = parent.charset if parent else b""
        self.signed: bool = parent.signed if parent else False
        if _CHARSET in elements:
            self.charset = elements[_CHARSET][1].strip(b"\0 ")
        if _PIXEL_REPRESENTATION in elements:
            self.signed = b"\1" in elements[_PIXEL_REPRESENTATION][1]

    def values(self, keyword: str) -> Values:
        """Return an attribute's values; none for a sequence or bulk data."""
        return self.values_at(tag_of(keyword))

    def text(self, keyword: str) -> str:
        """Return an attribute as text, with a backslash between several values."""
        values = self.values_at(tag_of(keyword))
        if len(values) < 2:
            return str(values[0]) if values else ""
        return "\\".join(["" if value is None else str(value) for value in values])

    def texts(self, keywords: Iterable[str]) -> dict[str, str]:
        """Return the text of those among these attributes that are present."""
        return {word: self.text(word) for word in keywords if tag_of(word) in self.elements}

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Return an attribute's numbers, malformed ones as meant; none if one makes no sense."""
        numbers: tuple[float, ...] = ()
        for value in self.values_at(tag_of(keyword)):
            if isinstance(value, str):
                if (meant := as_meant(value)) is None:
                    return ()
                self.notes.add("decimal-comma" if "," in value else "malformed-value")
                numbers += meant
            elif value is not None:
                numbers += (value,)
        return numbers

    def integer(self, keyword: str) -> int | None:
        """Return an attribute's first number."""
        numbers = self.numbers(keyword)
        return int(numbers[0]) if numbers and abs(numbers[0]) < 1e18 else None

    def raw(self, keyword: str) -> bytes:
        """Return an attribute's bytes."""
        return self.raw_at(tag_of(keyword))

    def items(self, keyword: str) -> "list[Attributes]":
        """Return a sequence's items."""
        return self.items_at(tag_of(keyword)) or []

    def item(self, keyword: str) -> "Attributes | None":
        """Return a sequence's first item that holds anything."""
        if tag_of(keyword) not in self.elements:
            return None
        return next((item for item in self.items(keyword) if item.elements), None)

    def private_tag(self, attribute: Private) -> int | None:
        """Return the tag of a private attribute, if it is present.

        Anonymisers drop creators, so its usual place counts too, unless another has claimed it.
        """
        group, offset = attribute.tag & 0xFFFF0000, attribute.tag & 0xFF
        creator, block = attribute.creator.upper().encode(), 0x10
        while claim := self.elements.get(group | block):
            if claim[1].strip(b"\0 ").upper() == creator:
                return tag if (tag := group | block << 8 | offset) in self.elements else None
            block += 1
        claim = self.elements.get(group | attribute.tag >> 8 & 0xFF)
        is_free = claim is None or claim[1].strip(b"\0 ").upper() in (b"", creator)
        return attribute.tag if is_free and attribute.tag in self.elements else None

    def private_values(self, attribute: Private) -> Values:
        """Return a private attribute's values, whether or not the file states its VR."""
        if (tag := self.private_tag(attribute)) is None:
            return ()
        stated, data = self.elements[tag]
        vr = stated.decode() if stated and stated.decode() not in BINARY_VRS else attribute.vr
        return to_values(vr, data, self.encoding.little or stated == b"UN", self.charset)[0]

    def private_numbers(self, attribute: Private) -> tuple[float, ...]:
        """Return a private attribute's numbers; none unless all are sound."""
        values = self.private_values(attribute)
        numbers = tuple(value for value in values if isinstance(value, int | float))
        return numbers if len(numbers) == len(values) else ()

    def raw_at(self, tag: int | None) -> bytes:
        return self.elements[tag][1] if tag in self.elements else b""

    def values_at(self, tag: int) -> Values:
        if (element := self.elements.get(tag)) is None:
            return ()
        entry = tag, element, self.encoding.little, self.charset, self.signed
        if (known := _memory.get(entry)) is None:
            known, (stated, data), vr = ((), ""), element, self.vr_at(tag)
            if vr != "SQ" and vr not in BINARY_VRS:
                known = to_values(vr, data, self.encoding.little or stated == b"UN", self.charset)
            if len(_memory) > _REMEMBERED:
                _memory.clear()
            if len(data) <= _REMEMBERED_BYTES and not tag >> 16 & 1:  # private VRs vary by creator
                _memory[entry] = known
        if known[1]:
            self.notes.add(known[1])
        return known[0]

    def items_at(self, tag: int | None) -> "list[Attributes] | None":
        """Return None if the element is absent, or is no sound sequence."""
        if tag is None or tag not in self.elements:
            return None
        stated, data = self.elements[tag]
        try:
            items = split_items(data, self.encoding, stated, self.depth + 1)
        except IncompleteError:
            self.notes.add("malformed-value")
            return None
        return [Attributes(found, encoding, self.notes, self) for found, encoding in items]

    def vr_at(self, tag: int) -> str:
        """Return the VR that the file states, or else the dictionary's."""
        stated, data = self.elements[tag]
        if stated and stated != b"UN":
            return stated.decode()
        vr = vr_of(tag)
        if vr == "UN" and starts_like_sequence(data):
            return "SQ"
        if vr == "UN" and tag >> 16 & 1 and tag & 0xFF00:
            creator = self.values_at(tag & 0xFFFF0000 | tag >> 8 & 0xFF) if tag & 0xF000 else ()
            vr = private_vr_of(tag, str(creator[0])) if creator else "UN"
        if vr == "US or SS":
            return "SS" if self.signed else "US"
        return vr if len(vr) == 2 else "OW"
