"""A data set whose attributes are read by keyword. Empty ones count as absent."""

from medprep.dicom.dictionary import TAGS, private_vr_of, vr_of
from medprep.dicom.elements import (
    Element,
    Encoding,
    Incomplete,
    split_items,
    starts_like_sequence,
)
from medprep.dicom.values import BINARY_VRS, Values, as_meant, to_values

_CHARSET, _PIXEL_REPRESENTATION = TAGS["SpecificCharacterSet"], TAGS["PixelRepresentation"]

# Nearly all elements repeat from one slice to the next, so their values and notes are remembered.
_memory: dict[object, tuple[Values, str]] = {}
_REMEMBERED, _REMEMBERED_BYTES = 4096, 256


class Attributes:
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
        return self.values_at(TAGS[keyword])

    def text(self, keyword: str) -> str:
        """Several values come joined by a backslash, as they are stored."""
        values = self.values_at(TAGS[keyword])
        if len(values) < 2:
            return str(values[0]) if values else ""
        return "\\".join(["" if value is None else str(value) for value in values])

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Read as meant where they are malformed; none at all if one makes no sense."""
        numbers: tuple[float, ...] = ()
        for value in self.values_at(TAGS[keyword]):
            if isinstance(value, str):
                if (meant := as_meant(value)) is None:
                    return ()
                self.notes.add("decimal-comma" if "," in value else "malformed-value")
                numbers += meant
            elif value is not None:
                numbers += (value,)
        return numbers

    def integer(self, keyword: str) -> int | None:
        numbers = self.numbers(keyword)
        return int(numbers[0]) if numbers and abs(numbers[0]) < 1e18 else None

    def raw(self, keyword: str) -> bytes:
        return self.elements.get(TAGS[keyword], (b"", b""))[1]

    def items(self, keyword: str) -> "list[Attributes]":
        return self.items_at(TAGS[keyword]) or []

    def item(self, keyword: str) -> "Attributes | None":
        """The first item that holds anything."""
        if TAGS[keyword] not in self.elements:
            return None
        return next((item for item in self.items(keyword) if item.elements), None)

    def values_at(self, tag: int) -> Values:
        if (element := self.elements.get(tag)) is None:
            return ()
        key = tag, element, self.encoding.little, self.charset, self.signed
        if (known := _memory.get(key)) is None:
            known, (stated, data), vr = ((), ""), element, self.vr_at(tag)
            if vr != "SQ" and vr not in BINARY_VRS:
                known = to_values(vr, data, self.encoding.little or stated == b"UN", self.charset)
            if len(_memory) > _REMEMBERED:
                _memory.clear()
            if len(data) <= _REMEMBERED_BYTES and not tag >> 16 & 1:  # private VRs vary by creator
                _memory[key] = known
        if known[1]:
            self.notes.add(known[1])
        return known[0]

    def items_at(self, tag: int) -> "list[Attributes] | None":
        """None if the element is absent, or is no sound sequence."""
        if tag not in self.elements:
            return None
        stated, data = self.elements[tag]
        try:
            items = split_items(data, self.encoding, stated, self.depth + 1)
        except Incomplete:
            self.notes.add("malformed-value")
            return None
        return [Attributes(found, encoding, self.notes, self) for found, encoding in items]

    def vr_at(self, tag: int) -> str:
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
