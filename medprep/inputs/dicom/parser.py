"""Recognises a DICOM file by its content, and reads it up to its pixels (PS3.10).

A header that does not split is read once more, in case only the lengths of its sequences are wrong.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from medprep.errors import InputError
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.dictionary import is_image_class, tag_of, vr_of
from medprep.inputs.dicom.elements import (
    ITEM,
    ITEM_END,
    PIXEL_TAGS,
    SEQUENCE_END,
    UNDEFINED,
    VRS,
    Element,
    Encoding,
    Stop,
    item_encoding,
    split,
    starts_like_sequence,
)
from medprep.sources.readers import InflatingReader, Reader, holds

_MAX_HEADER = 64 << 20
_FIRST_READ = 16 << 10
_BULK = 1 << 20  # a longer value that is no sequence is passed over unread
_MENDED = 4 << 20  # of a header that seems damaged, this much is read once more
_TRANSFER_SYNTAX = 0x00020010
_AFTER_FILE_META, _FIRST_PIXEL_TAG = 0x00030000, min(PIXEL_TAGS)

_IMPLICIT, _EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
_DEFLATED = ("1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.4.95", "1.2.840.10008.1.2.4.205")
GE_PRIVATE = "1.2.840.113619.5.2"  # implicit and little-endian, but with big-endian pixels
NATIVE_SYNTAXES = (_IMPLICIT, _EXPLICIT, _BIG_ENDIAN, GE_PRIVATE, *_DEFLATED)
# Any other syntax is written as explicit.
_WRITTEN_AS = {_IMPLICIT: _IMPLICIT, GE_PRIVATE: _IMPLICIT, _BIG_ENDIAN: _BIG_ENDIAN}
_COMMAND_SET = b"\0\0\0\0\4\0\0\0"


@dataclass
class Parsed:
    """A file that has been read up to its pixels."""

    attributes: Attributes
    syntax: str
    reader: Reader  # of the data set: inflated, if the file is deflated
    pixels: Stop | None  # with offsets into `reader`
    head: bytes  # the start of `reader`

    def pixel_bytes(self, offset: int, length: int) -> bytes:
        """Return some of the pixel data, without another read if `head` holds it."""
        start = offset + (self.pixels.value_start if self.pixels else 0)
        if start + length <= len(self.head):
            return self.head[start : start + length]
        return self.reader.read(start, length)


def parse(reader: Reader) -> Parsed:
    """Read a header. Raises `not-dicom`, `damaged` or `too-large`."""
    data = reader.read(0, _FIRST_READ)
    start = _find_start(data)
    found: dict[int, Element] = {}
    notes: set[str] = set()
    if data[start : start + 2] == b"\2\0":
        meta = Encoding(data[start + 4 : start + 6] in VRS, little=True)
        start = _read_meta(reader, data, start, meta, found)
    syntax = _stated_syntax(found)
    if syntax in _DEFLATED:
        reader = InflatingReader(_inflater(reader, start), reader.size or 0)
        data, start = reader.read(0, _FIRST_READ), 0
    if data.startswith(_COMMAND_SET, start):  # some receivers store the network message whole
        start = split(data, start, Encoding(explicit=False, little=True), {}, 0x00010000).start
    first = data[start : start + 8] if start + 8 <= len(data) else reader.read(start, 8)
    encoding = _encoding_of(first)
    plain = _BIG_ENDIAN if not encoding.little else _EXPLICIT if encoding.explicit else _IMPLICIT
    if not syntax:
        notes.add("no-file-meta")
    elif first and plain != _WRITTEN_AS.get(syntax, _EXPLICIT):
        notes.add("syntax-mismatch")
    try:
        pixels = _read_elements(reader, data, start, encoding, found)
    except InputError:
        found = {tag: element for tag, element in found.items() if tag >> 16 == 2}
        pixels = _split_mending_lengths(reader.read(0, _MENDED), start, encoding, found)
        if pixels is None:
            raise
        notes.add("bad-sequence-length")
    return Parsed(Attributes(found, encoding, notes), syntax or plain, reader, pixels, data)


def read_trailer(parsed: Parsed, offset: int) -> None:
    """Add the elements that follow the pixel data. Whatever else lies there is of no account."""
    data = parsed.reader.read(offset, _BULK)
    found: dict[int, Element] = {}
    split(data, 0, parsed.attributes.encoding, found)
    parsed.attributes.elements.update({t: e for t, e in found.items() if t > max(PIXEL_TAGS)})


def _find_start(data: bytes) -> int:
    if data[128:132] == b"DICM":  # in a file without a preamble, that may be part of a value
        return 132 if data[132:134] == b"\2\0" or not _looks_like_elements(data) else 0
    if data[:4] == b"DICM" and _looks_like_elements(data[4:]):
        return 4
    for start in (0, 128):
        if _looks_like_elements(data[start:]):
            return start
    raise InputError("not-dicom", "it is not DICOM" if data else "it is empty")


def _looks_like_elements(data: bytes) -> bool:
    """Without the `DICM` mark: whether it begins with standard attributes, in rising order."""
    found: dict[int, Element] = {}
    try:
        split(data[:2048], 0, _encoding_of(data[:8]), found)
    except InputError:
        return False
    tags = list(found)[:4]
    known = [tag for tag in tags if tag & 0xFFFF and vr_of(tag) != "UN" and not tag >> 16 & 1]
    return len(known) >= 2 and tags == sorted(tags) and tags[0] < 0x00290000


def _encoding_of(first: bytes) -> Encoding:
    """Go by a data set's first element: files do not always keep to their transfer syntax."""
    return Encoding(first[4:6] in VRS, little=not 0 < int.from_bytes(first[:2]) < 0x100)


def _read_meta(
    reader: Reader, data: bytes, start: int, encoding: Encoding, found: dict[int, Element]
) -> int:
    stop = split(data, start, encoding, found, _AFTER_FILE_META)
    if stop.tag >> 16 == 2 and len(data) == _FIRST_READ:
        stop = split(reader.read(0, _BULK), start, encoding, found, _AFTER_FILE_META)
    if _stated_syntax(found) in _DEFLATED and len(found.get(0x00020000, (b"", b""))[1]) == 4:
        # Deflated bytes can pass for one more element, so go by the group's own length.
        return start + 12 + int(struct.unpack("<L", found[0x00020000][1])[0])
    return stop.start


def _stated_syntax(found: dict[int, Element]) -> str:
    return found.get(_TRANSFER_SYNTAX, (b"", b""))[1].strip(b"\0 ").decode("ascii", "replace")


def _inflater(reader: Reader, offset: int) -> Callable[[int], bytes]:
    stream = zlib.decompressobj(-zlib.MAX_WBITS)

    def pull(length: int) -> bytes:
        nonlocal offset
        while not stream.eof:
            packed = stream.unconsumed_tail
            if not packed:
                packed = reader.read(offset, 1 << 16)
                offset += len(packed)
            try:
                block = stream.decompress(packed, length)
            except zlib.error:
                raise InputError("damaged", "its deflated data is corrupt") from None
            if block:
                return block
            if not packed:
                raise InputError("damaged", "the file ends inside its deflated data")
        return b""

    return pull


def _read_elements(
    reader: Reader, data: bytes, position: int, encoding: Encoding, found: dict[int, Element]
) -> Stop | None:
    """Read top-level elements up to the pixel data, and say where that is."""
    base = passed_over = 0  # `data` starts at `base` in the file
    asked, before, stop_from = _FIRST_READ, len(found), _FIRST_PIXEL_TAG
    while True:
        stop = split(data, position, encoding, found, stop_from)
        start, value_start = base + stop.start, base + stop.value_start
        if stop.tag in PIXEL_TAGS:
            return stop._replace(start=start, value_start=value_start)
        if stop.tag >= ITEM:  # a stray delimiter
            position = stop.value_start
            continue
        if stop.tag >= stop_from:  # no pixels where they belong: look on for any out of order
            if stop.length == UNDEFINED or not holds(reader, value_start + stop.length):
                return _without_pixels(found)
            found[stop.tag] = stop.vr, b""
            start = value_start + stop.length
        elif stop.tag == 0:
            return _without_pixels(found)
        elif _BULK < stop.length != UNDEFINED and b"SQ" not in (stop.vr, vr_of(stop.tag).encode()):
            if not holds(reader, value_start + stop.length):
                raise _cut_short()
            start = value_start + stop.length
            passed_over += stop.length
        elif len(data) < asked:
            if stop.start < len(data) or len(found) == before:
                raise _cut_short()
            return None
        elif start - passed_over + len(data) - stop.start > _MAX_HEADER:
            raise InputError("too-large", f"its header is over {_MAX_HEADER >> 20} MB")
        else:
            asked = min(4 * asked, _MAX_HEADER + 1)
        if start > base + stop.start:
            asked = _FIRST_READ
        base, data, position = start, reader.read(start, asked), 0


def _without_pixels(found: dict[int, Element]) -> Stop | None:
    """What follows is no element. In an image, it is what a failed copy left for the rest."""
    sop_class = found.get(tag_of("SOPClassUID"), found.get(tag_of("MediaStorageSOPClassUID")))
    if sop_class and is_image_class(sop_class[1].strip(b"\0 ").decode("latin-1")):
        raise InputError("damaged", "its header breaks off before the pixel data")
    return None


def _cut_short() -> InputError:
    return InputError("damaged", "the file ends inside its header")


def _split_mending_lengths(
    data: bytes, position: int, encoding: Encoding, found: dict[int, Element]
) -> Stop | None:
    """Add the elements before the pixel data to `found`, and return where that is.

    Returns None unless every element up to it is whole and in order.
    """
    previous = -1
    while previous < (element := _next(data, position, encoding)).tag < ITEM:
        if element.tag in PIXEL_TAGS:
            return element
        previous, start = element.tag, element.value_start
        if element.length and starts_like_sequence(data[start : start + 4]):
            ends = _possible_ends(data, element, encoding)
            position = next((end for end in ends if _goes_on(data, end, encoding, previous)), -1)
            if position < 0:
                return None
            found[previous] = element.vr, data[start:position]
        else:
            position = split(data, position, encoding, found, previous + 1).start
    return None


def _possible_ends(data: bytes, sequence: Stop, encoding: Encoding) -> Iterator[int]:
    yield _end_of_items(data, sequence, encoding, trusts_items=True)
    if sequence.length != UNDEFINED:
        yield sequence.value_start + sequence.length
    yield _end_of_items(data, sequence, encoding, trusts_items=False)


def _end_of_items(data: bytes, sequence: Stop, encoding: Encoding, trusts_items: bool) -> int:
    """Return where a sequence ends by its items' lengths, or else by the elements in them."""
    position = sequence.value_start
    while (item := _next(data, position, encoding)).tag in (ITEM, ITEM_END):
        position = item.value_start
        if item.tag == ITEM and trusts_items and item.length != UNDEFINED:
            position += item.length
        elif item.tag == ITEM:
            inner = item_encoding(data, position, encoding.little)
            position = split(data, position, inner, {}).start
    return item.value_start if item.tag == SEQUENCE_END else position


def _goes_on(data: bytes, position: int, encoding: Encoding, previous: int) -> bool:
    """Whether an element that could follow the tag `previous` starts here."""
    element = _next(data, position, encoding)
    if not previous < element.tag <= max(PIXEL_TAGS) or (encoding.explicit and not element.vr):
        return False
    if element.tag in PIXEL_TAGS or starts_like_sequence(data[element.value_start :][:4]):
        return True
    after = split(data, position, encoding, {}, element.tag + 1)
    return element.tag < after.tag < ITEM


def _next(data: bytes, position: int, encoding: Encoding) -> Stop:
    return split(data, position, encoding, {}, stop_from=0)
