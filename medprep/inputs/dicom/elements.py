"""Splits bytes into data elements (PS3.5 section 7), leaving their values as bytes.

pydicom's reader is not used: it takes a third of a slice's whole time, hides truncation, and
sets no limits. The tests hold this one equal to it.
"""

import struct
from typing import NamedTuple

from medprep.errors import InputError

Element = tuple[bytes, bytes]
"""The VR (empty where it is implicit) and the value."""

UNDEFINED = 0xFFFFFFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
PIXEL_TAGS = frozenset((0x7FE00008, 0x7FE00009, 0x7FE00010))
MAX_NESTING = 32
MAX_ITEMS = 250_000

_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_SHORT_VRS = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
VRS = _LONG_VRS | _SHORT_VRS
_TAG_VR_LENGTH = {True: struct.Struct("<HH2sH"), False: struct.Struct(">HH2sH")}
_TAG_LENGTH = {True: struct.Struct("<HHL"), False: struct.Struct(">HHL")}
_LENGTH = {True: struct.Struct("<L"), False: struct.Struct(">L")}
_BYTE_ORDERS = {b"\xfe\xff\x00": True, b"\xff\xfe\xe0": False}  # how an item's tag begins


class Encoding(NamedTuple):
    """Whether elements state their VR, and whether numbers are little-endian."""

    explicit: bool
    little: bool


class Stop(NamedTuple):
    """The element before which `split` stopped."""

    start: int
    tag: int = -1  # none: the data ends before a whole tag and length
    vr: bytes = b""
    value_start: int = 0
    length: int = 0


class IncompleteError(Exception):
    """The data ends inside a sequence."""


def split(
    data: bytes,
    position: int,
    encoding: Encoding,
    found: dict[int, Element],
    stop_from: int = ITEM,
    depth: int = 0,
) -> Stop:
    """Add elements to `found`, up to a tag of `stop_from` or more, or one not wholly in `data`."""
    explicit, little = encoding
    read_start = _TAG_VR_LENGTH[little].unpack_from
    read_length = _LENGTH[little].unpack_from
    end = len(data)
    while position + 8 <= end:
        group, number, vr, length = read_start(data, position)
        tag = group << 16 | number
        start = position + 8
        if not explicit or group == 0xFFFE:
            vr, (length,) = b"", read_length(data, position + 4)
        elif vr in _SHORT_VRS:
            pass
        elif vr in _LONG_VRS:
            start += 4
            if start > end:
                break
            (length,) = read_length(data, position + 8)
        elif vr.isalpha() and vr.isupper():
            vr = b"UN"
        else:  # some writers lapse into implicit VR
            vr, (length,) = b"", read_length(data, position + 4)
        after = start + length
        if tag >= stop_from or (not tag and found):  # zeros are padding, not elements
            return Stop(position, tag, vr, start, length)
        if length == UNDEFINED:
            try:
                after = _sequence_end(data, start, encoding, vr, depth + 1)
            except IncompleteError:
                return Stop(position, tag, vr, start, length)
            found[tag] = vr, data[start : after - 8]
        elif after > end:
            return Stop(position, tag, vr, start, length)
        else:
            found[tag] = vr, data[start:after]
        position = after
    return Stop(position)


def split_items(
    value: bytes, encoding: Encoding, vr: bytes, depth: int
) -> list[tuple[dict[int, Element], Encoding]]:
    """Return the items of a sequence. Raises `IncompleteError` if it is not one."""
    _check_depth(depth)
    little = _items_are_little(value, 0, encoding, vr)
    items: list[tuple[dict[int, Element], Encoding]] = []
    position = 0
    while position + 8 <= len(value):
        group, number, length = _TAG_LENGTH[little].unpack_from(value, position)
        position += 8
        if group << 16 | number in (ITEM_END, SEQUENCE_END):
            continue
        if group << 16 | number != ITEM:
            raise IncompleteError
        found: dict[int, Element] = {}
        inner = item_encoding(value, position, little)
        if length == UNDEFINED:
            stop = split(value, position, inner, found, depth=depth)
            position = stop.start
        else:
            stop = split(value[position : position + length], 0, inner, found, depth=depth)
            position += length
        if 0 < stop.tag < ITEM:
            raise IncompleteError
        items.append((found, inner))
        if len(items) > MAX_ITEMS:
            raise InputError("too-large", f"a sequence has over {MAX_ITEMS:,} items")
    return items


def starts_like_sequence(value: bytes) -> bool:
    """Whether a value begins with the tag of an item."""
    return value.startswith(b"\xfe\xff\x00\xe0")


def item_encoding(data: bytes, position: int, little: bool) -> Encoding:
    """Return an item's encoding by its first element: private ones often differ from the file's."""
    vr = data[position + 4 : position + 6]
    if vr not in VRS:
        return Encoding(explicit=False, little=little)
    # An even implicit length of some 20,000 bytes reads as a VR, such as DS, with no value.
    if little and vr[0] % 2 == 0 and data[position + 6 : position + 8] == b"\0\0":
        following = data[position + 8 : position + 14]
        is_element = following[4:] in VRS or following[:2] == b"\xfe\xff" or len(following) < 6
        return Encoding(is_element, little)
    return Encoding(explicit=True, little=little)


def _sequence_end(data: bytes, position: int, encoding: Encoding, vr: bytes, depth: int) -> int:
    """Return where a value of undefined length ends, after its delimiter."""
    _check_depth(depth)
    little = _items_are_little(data, position, encoding, vr)
    layout = _TAG_LENGTH[little]
    while position + 8 <= len(data):
        group, number, length = layout.unpack_from(data, position)
        tag = group << 16 | number
        if tag == SEQUENCE_END:
            return position + 8
        if tag not in (ITEM, ITEM_END):  # not made of items: all that is left is to search
            position = data.find(layout.pack(0xFFFE, 0xE0DD, 0), position)
            if position < 0:
                break
        elif tag == ITEM_END:
            position += 8
        elif length != UNDEFINED:
            position += 8 + length
        else:
            inner = item_encoding(data, position + 8, little)
            stop = split(data, position + 8, inner, {}, depth=depth)
            if stop.tag < ITEM:
                break
            position = stop.start
    raise IncompleteError


def _items_are_little(data: bytes, position: int, outer: Encoding, vr: bytes) -> bool:
    """Items under UN are little-endian (PS3.5 6.2.2). Writers err both ways, so look first."""
    return _BYTE_ORDERS.get(data[position : position + 3], outer.little or vr == b"UN")


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError("too-large", f"its sequences are nested over {MAX_NESTING} deep")
