"""The size of a PNG or TIFF image, from its header alone."""

import struct
from typing import NamedTuple

from medprep.errors import InputError
from medprep.sources.readers import Reader

_TIFF_MARKS = {b"II*\0": "<", b"MM\0*": ">", b"II+\0": "<", b"MM\0+": ">"}
_TIFF_TYPES = {3: "H", 4: "L", 16: "Q"}
_REDUCED, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _SAMPLES = 254, 256, 257, 258, 262, 277
_MOST_PAGES = 65_536


class PlainHeader(NamedTuple):
    kind: str  # png or tiff
    rows: int
    columns: int
    bits: int
    grey: bool
    pages: int = 1  # of this size, from the first on


def plain_kind(reader: Reader) -> str:
    """`png`, `tiff`, or blank. A DICOM file's preamble may look like either."""
    head = reader.read(0, 132)
    if head[128:] == b"DICM":
        return ""
    return "png" if head.startswith(b"\x89PNG") else "tiff" if head[:4] in _TIFF_MARKS else ""


def read_plain_header(reader: Reader, kind: str) -> PlainHeader:
    try:
        if kind == "tiff":
            return _tiff_header(reader)
        columns, rows, bits, colour_type = struct.unpack(">LLBB", reader.read(16, 10))
        return PlainHeader(kind, rows, columns, bits, grey=colour_type == 0)
    except (struct.error, KeyError):
        raise InputError("damaged", f"its {kind.upper()} header is cut short") from None


def _tiff_header(reader: Reader) -> PlainHeader:
    head = reader.read(0, 16)
    order, big = _TIFF_MARKS[head[:4]], b"+" in head[:4]
    pointer, counter = (struct.Struct(order + code) for code in ("QQ" if big else "LH"))
    entry = struct.Struct(order + ("HHQ8s" if big else "HHL4s"))
    (offset,) = pointer.unpack_from(head, pointer.size)
    pages: list[PlainHeader] = []
    seen = set()
    while offset and offset not in seen and len(pages) < _MOST_PAGES:
        seen.add(offset)
        (count,) = counter.unpack(reader.read(offset, counter.size))
        table = reader.read(offset + counter.size, min(count, 4096) * entry.size + pointer.size)
        tags = {
            tag: struct.unpack_from(order + _TIFF_TYPES[kind], value)[0]
            for tag, kind, number, value in entry.iter_unpack(table[: -pointer.size])
            if kind in _TIFF_TYPES and number == 1
        }
        grey = tags.get(_SAMPLES, 1) == 1 and tags.get(_PHOTOMETRIC, 1) in (0, 1)
        page = PlainHeader("tiff", tags[_HEIGHT], tags[_WIDTH], tags.get(_BITS, 0), grey)
        if pages and (page != pages[0] or tags.get(_REDUCED, 0) & 1):
            break  # a thumbnail, or a pyramid's next level
        pages.append(page)
        (offset,) = pointer.unpack(table[-pointer.size :])
    if not pages:
        raise InputError("damaged", "it is a TIFF file with no image")
    return pages[0]._replace(pages=len(pages))
