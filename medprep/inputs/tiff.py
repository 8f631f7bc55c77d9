"""TIFF and BigTIFF files as images, with a frame for each page."""

import struct
from typing import TYPE_CHECKING

from medprep.errors import InputError
from medprep.inputs.picture import PictureFile, PictureHeader

if TYPE_CHECKING:
    from medprep.imaging.frame import Array

_MARKS = {b"II*\0": "<", b"MM\0*": ">", b"II+\0": "<", b"MM\0+": ">"}
_TYPES = {3: "H", 4: "L", 16: "Q"}
_REDUCED, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _SAMPLES = 254, 256, 257, 258, 262, 277
_MOST_PAGES = 65_536


class TiffFile(PictureFile):
    kind, starts = "tiff", tuple(_MARKS)

    def read_header(self) -> PictureHeader:
        reader = self._reader
        head = reader.read(0, 16)
        order, big = _MARKS[head[:4]], b"+" in head[:4]
        pointer, counter = (struct.Struct(order + code) for code in ("QQ" if big else "LH"))
        entry = struct.Struct(order + ("HHQ8s" if big else "HHL4s"))
        (offset,) = pointer.unpack_from(head, pointer.size)
        pages: list[PictureHeader] = []
        seen = set()
        while offset and offset not in seen and len(pages) < _MOST_PAGES:
            seen.add(offset)
            (count,) = counter.unpack(reader.read(offset, counter.size))
            table = reader.read(offset + counter.size, min(count, 4096) * entry.size + pointer.size)
            tags = {
                tag: struct.unpack_from(order + _TYPES[kind], value)[0]
                for tag, kind, number, value in entry.iter_unpack(table[: -pointer.size])
                if kind in _TYPES and number == 1
            }
            grey = tags.get(_SAMPLES, 1) == 1 and tags.get(_PHOTOMETRIC, 1) in (0, 1)
            page = PictureHeader(tags[_HEIGHT], tags[_WIDTH], tags.get(_BITS, 0), grey)
            if pages and (page != pages[0] or tags.get(_REDUCED, 0) & 1):
                break  # a thumbnail, or a pyramid's next level
            pages.append(page)
            (offset,) = pointer.unpack(table[-pointer.size :])
        if not pages:
            raise InputError("damaged", "it is a TIFF file with no image")
        return pages[0]._replace(pages=len(pages))

    def decode(self, data: bytes, page: int) -> "Array":
        import imagecodecs

        stored: Array = imagecodecs.tiff_decode(data, page)
        return stored
