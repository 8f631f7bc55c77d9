"""Reads a header in which a sequence, usually a private one, states a wrong length."""

from collections.abc import Iterator

from medprep.inputs.dicom.elements import (
    ITEM,
    ITEM_END,
    PIXEL_TAGS,
    SEQUENCE_END,
    UNDEFINED,
    Element,
    Encoding,
    Stop,
    item_encoding,
    split,
    starts_like_sequence,
)


def split_mending_lengths(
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
