"""Lists the items of compressed pixel data (PS3.5 annex A.4)."""

import re
import struct
from typing import NamedTuple

from medprep.errors import InputError
from medprep.inputs.dicom.codestreams import END, OPENINGS
from medprep.inputs.dicom.elements import ITEM, SEQUENCE_END, UNDEFINED, Stop
from medprep.inputs.dicom.parser import Parsed
from medprep.sources.readers import Reader, holds

_MAX_FRAGMENTS = 4_000_000
_ITEM_HEADER = struct.Struct("<HHL")
_RLE_OPENING = re.compile(rb"[\x01-\x0f]\0\0\0\x40\0\0\0")  # 1 to 15 segments, the first at 64


class Fragment(NamedTuple):
    """Where an item's bytes are in the file."""

    offset: int
    length: int
    opens_frame: bool


def read_fragments(reader: Reader, pixels: Stop, notes: set[str]) -> tuple[list[Fragment], int]:
    """Return the items, of which the first is the offset table, and the offset of their end."""
    items: list[Fragment] = []
    position = pixels.value_start
    while pixels.length == UNDEFINED or position < pixels.value_start + pixels.length:
        head = reader.read(position, 16)
        if len(head) < 8:
            notes.add("no-end-marker")  # whether a frame is cut short shows in its codestream
            break
        if not items and pixels.length != UNDEFINED and head.startswith(OPENINGS):
            items, position = [Fragment(position, pixels.length, True)], position + pixels.length
            break  # a bare codestream
        group, number, length = _ITEM_HEADER.unpack_from(head)
        if group << 16 | number == SEQUENCE_END:
            position += 8
            break
        if group << 16 | number != ITEM:
            if not (items and _looks_whole(reader, items[-1])):
                raise InputError("damaged", "its compressed pixel data is not a list of fragments")
            notes.add("no-end-marker")
            break
        if not holds(reader, position + 8 + length):
            raise InputError("damaged", "the file ends inside its pixel data")
        if len(items) > _MAX_FRAGMENTS:
            raise InputError("too-large", f"it has over {_MAX_FRAGMENTS:,} fragments")
        start = head[8 : 8 + length]
        opens_frame = start.startswith(OPENINGS) or bool(_RLE_OPENING.match(start))
        items.append(Fragment(position + 8, length, opens_frame))
        position += 8 + length
    if items and items[0].opens_frame:  # the offset table's item was left out
        items.insert(0, Fragment(pixels.value_start, 0, False))
    return items, position


def has_one_fragment(parsed: Parsed, pixels: Stop) -> bool:
    """Whether the first fragment reaches the end of the file, which takes no further read."""
    table_length = int.from_bytes(parsed.pixel_bytes(4, 4), "little")
    if table_length > 4 or parsed.reader.size is None:
        return False
    length = int.from_bytes(parsed.pixel_bytes(12 + table_length, 4), "little")
    return 0 <= parsed.reader.size - (pixels.value_start + 16 + table_length + length) <= 16


def _looks_whole(reader: Reader, last: Fragment) -> bool:
    """A copy that failed leaves zeros too, but they begin inside the last fragment."""
    length = min(last.length, 4096)
    tail = reader.read(last.offset + last.length - length, length)
    return not tail.endswith(bytes(8)) or tail.rstrip(b"\0").endswith(END)
