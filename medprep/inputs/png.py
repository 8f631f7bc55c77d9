"""PNG files as images."""

import struct
from typing import TYPE_CHECKING

from medprep.inputs.picture import PictureFile, PictureHeader

if TYPE_CHECKING:
    from medprep.imaging.frame import Array


class PngFile(PictureFile):
    kind, starts = "png", (b"\x89PNG",)

    def read_header(self) -> PictureHeader:
        columns, rows, bits, colour_type = struct.unpack(">LLBB", self._reader.read(16, 10))
        return PictureHeader(rows, columns, bits, grey=colour_type == 0)

    def decode(self, data: bytes, page: int) -> "Array":
        import imagecodecs

        stored: Array = imagecodecs.png_decode(data)
        return stored[..., 0].copy() if stored.ndim == 3 else stored  # one grey is transparent
