"""The formats that hold one array in one file."""

import io
import struct
import zlib
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array

_LONGEST_JPEG_SIDE = 65_500


def encode_jpeg(image: Array, quality: int = 95, subsampling: str = "444") -> bytes:
    """Grey or RGB."""
    if max(image.shape) > _LONGEST_JPEG_SIDE:
        raise InputError("too-large", "it is too long for a JPEG; use -f png or --size")
    sampling = subsampling if image.ndim == 3 else None
    image = np.ascontiguousarray(image)
    return bytes(imagecodecs.jpeg8_encode(image, quality, subsampling=sampling, optimize=False))


def encode_png(image: Array) -> bytes:
    """Grey or RGB, of 8 or 16 bits.

    The Up filter as one subtraction, then libdeflate: half of libpng's time, and smaller.
    """
    height, width = image.shape[:2]
    lines = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8)
    lines = lines.reshape(height, -1)
    filtered = np.empty((height, 1 + lines.shape[1]), np.uint8)
    filtered[:, 0] = 2
    filtered[0, 1:] = lines[0]
    np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
    colour_type = 2 if image.ndim == 3 else 0
    header = struct.pack(">IIBBBBB", width, height, 8 * image.itemsize, colour_type, 0, 0, 0)
    pixels = imagecodecs.deflate_encode(filtered.data, level=1)
    chunks = (_png_chunk(b"IHDR", header), _png_chunk(b"IDAT", pixels), _png_chunk(b"IEND", b""))
    return b"".join((b"\x89PNG\r\n\x1a\n", *chunks))


def encode_npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array), allow_pickle=False)
    return file.getvalue()


def decode(data: bytes, format: str) -> Array:
    """A `jpg`, `png` or `npy` file's array, with colour as RGB."""
    array: Array = _DECODERS[format](data)
    return array


def _png_chunk(kind: bytes, body: bytes | bytearray) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(kind))
    return b"".join((struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)))


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "jpg": lambda data: imagecodecs.jpeg8_decode(data),
    "png": lambda data: imagecodecs.png_decode(data),
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
}
