"""Compressed pixel data: finds each frame among the fragments (PS3.5 annex A.4)."""

import struct
from itertools import pairwise
from typing import NamedTuple

from medprep.dicom import codecs
from medprep.dicom.elements import ITEM, SEQUENCE_END, UNDEFINED, Stop
from medprep.dicom.layout import Layout
from medprep.dicom.words import Words
from medprep.errors import InputError
from medprep.sources.readers import Reader, holds

_MAX_FRAGMENTS = 4_000_000
_ITEM_HEADER = struct.Struct("<HHL")


class Fragment(NamedTuple):
    offset: int
    length: int
    opens_frame: bool


class EncapsulatedFrames:
    def __init__(
        self, reader: Reader, pixels: Stop, layout: Layout, syntax: str, notes: set[str]
    ) -> None:
        self._reader, self._layout, self._syntax = reader, layout, syntax
        codecs.refuse_unsupported(syntax)
        items, self.end = _read_items(reader, pixels, notes)
        if items and items[0].opens_frame:  # the offset table's item was left out
            items.insert(0, Fragment(0, 0, False))
        if len(items) < 2:
            raise InputError("damaged", "its compressed pixel data is empty")
        table, *self._fragments = items
        starts = self._frame_starts(table, notes)
        if len(starts) < layout.frames:
            raise InputError("damaged", f"it holds {len(starts):,} of its {layout.frames:,} frames")
        self._spans = list(pairwise([*starts, len(self._fragments)]))

    def read(self, frame: int, notes: set[str]) -> Words:
        fragments = self._fragments[slice(*self._spans[frame])]
        if sum(fragment.length for fragment in fragments) > self._layout.frame_bits + (16 << 20):
            raise InputError("damaged", "a compressed frame is far larger than its pixels")
        data = b"".join([self._reader.read(offset, length) for offset, length, _ in fragments])
        return codecs.decode(data, self._layout, self._syntax, notes)

    def _frame_starts(self, table: Fragment, notes: set[str]) -> list[int]:
        fragments, frames = self._fragments, self._layout.frames
        if len(fragments) == frames:
            return list(range(frames))
        if table.length == 4 * frames and frames > 1:
            places = {f.offset - fragments[0].offset: n for n, f in enumerate(fragments)}
            offsets = struct.unpack(f"<{frames}L", self._reader.read(table.offset, table.length))
            starts = [places.get(offset, -1) for offset in offsets]
            if starts[0] == 0 and all(a < b for a, b in pairwise(starts)):
                return starts
        starts = [n for n, fragment in enumerate(fragments) if fragment.opens_frame or n == 0]
        if len(starts) > frames:
            notes.add("extra-pixel-data")
        return starts


def _read_items(reader: Reader, pixels: Stop, notes: set[str]) -> tuple[list[Fragment], int]:
    """The items, and the offset at which they end."""
    items: list[Fragment] = []
    position = pixels.value_start
    while pixels.length == UNDEFINED or position < pixels.value_start + pixels.length:
        head = reader.read(position, 16)
        if len(head) < 8:
            notes.add("no-end-marker")  # whether a frame is cut short shows in its codestream
            break
        if not items and pixels.length != UNDEFINED and head.startswith(codecs.OPENINGS):
            return [Fragment(position, pixels.length, True)], position + pixels.length  # no items
        group, number, length = _ITEM_HEADER.unpack_from(head)
        position += 8
        if group << 16 | number == SEQUENCE_END:
            break
        if group << 16 | number != ITEM:
            raise InputError("damaged", "its compressed pixel data is not a list of fragments")
        if not holds(reader, position + length):
            raise InputError("damaged", "the file ends inside its pixel data")
        if len(items) > _MAX_FRAGMENTS:
            raise InputError("too-large", f"it has over {_MAX_FRAGMENTS:,} fragments")
        items.append(Fragment(position, length, head[8 : 8 + length].startswith(codecs.OPENINGS)))
        position += length
    return items, position
