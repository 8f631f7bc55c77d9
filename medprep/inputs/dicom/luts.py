"""Lookup tables in a header: modality, VOI and palette (PS3.3 C.11.1, C.11.2, C.7.6.3.1.5)."""

import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array, Lut
from medprep.inputs.dicom.attributes import Attributes


def read_lut(item: Attributes, signed_input: bool, prefix: str = "LUT") -> Lut | None:
    """Return the table in `<prefix>Descriptor` and `<prefix>Data`; None if either is missing."""
    descriptor = _words(item, f"{prefix}Descriptor")
    if len(descriptor) < 3:
        return None
    count, first, bits = map(int, descriptor[:3])
    count = count or 65536
    stated = item.numbers(f"{prefix}Descriptor")
    if first >= 32768 and (signed_input or (len(stated) > 1 and stated[1] < 0)):
        first -= 65536
    table = _words(item, f"{prefix}Data")
    if not len(table) and prefix != "LUT":
        table = _expand_segments(_words(item, f"Segmented{prefix}Data"), bits, count)
    elif len(table) == (count + 1) // 2 and count > 1:  # two 8-bit entries in each word
        table = table.astype("<u2").view(np.uint8)[:count].astype(np.uint16)
        bits = min(bits, 8)
    if not len(table):
        return None
    needed = int(table.max()).bit_length()
    if len(table) != count or not needed <= bits <= 16 or bits == 0:
        item.notes.add("bad-lut")
        bits = bits if 0 < bits <= 16 and needed <= bits else max(needed, 8)
    return Lut(first, bits, table[:count].tobytes())


def read_palette(attributes: Attributes, signed: bool) -> list[Lut]:
    """Return the tables for red, green and blue."""
    colours = ("Red", "Green", "Blue")
    luts = [read_lut(attributes, signed, f"{name}PaletteColorLookupTable") for name in colours]
    if None in luts:
        raise InputError("damaged", "it is a palette image without a whole palette")
    return [lut for lut in luts if lut]


def _words(item: Attributes, keyword: str) -> Array:
    data = item.raw(keyword)
    order = "<u2" if item.encoding.little else ">u2"
    return np.frombuffer(data + bytes(len(data) % 2), order).astype(np.uint16)


def _expand_segments(words: Array, bits: int, count: int) -> Array:
    """PS3.3 C.7.9.2: runs of listed values, ramps, and repeats of earlier segments."""
    stream: list[int] = (words.astype("<u2").view(np.uint8) if bits == 8 else words).tolist()
    unit = 1 if bits == 8 else 2
    table: list[int] = []

    def expand(position: int, segments: int, nested: bool) -> None:
        while segments and position + 2 < len(stream) and len(table) < count:
            kind, length = stream[position : position + 2]
            position, segments = position + 2, segments - 1
            if kind == 0 and length:
                table.extend(stream[position : position + length])
                position += length
            elif kind == 1 and table and length:
                ramp = np.linspace(table[-1], stream[position], length + 1)[1:]
                table.extend(np.rint(ramp).astype(int).tolist())
                position += 1
            elif kind == 2 and not nested:
                parts = stream[position : position + 4 // unit]
                offset = sum(part << 8 * unit * n for n, part in enumerate(parts))
                expand(offset // unit, length, nested=True)
                position += len(parts)
            else:
                raise InputError("damaged", "its segmented palette is malformed")

    expand(0, len(stream), nested=False)
    return np.array(table, np.uint16)
