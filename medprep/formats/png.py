"""PNG: grey or RGB, of 8 or 16 bits."""

import struct
import zlib

import imagecodecs
import numpy as np

from medprep.imaging.frame import Array
from medprep.recipe import Recipe


def encode(image: Array, recipe: Recipe | None) -> bytes:
    # The Up filter as one subtraction, then libdeflate: half of libpng's time, and smaller.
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
    chunks = (_chunk(b"IHDR", header), _chunk(b"IDAT", pixels), _chunk(b"IEND", b""))
    return b"".join((b"\x89PNG\r\n\x1a\n", *chunks))


def decode(data: bytes) -> Array:
    return np.asarray(imagecodecs.png_decode(data))


def _chunk(kind: bytes, body: bytes | bytearray) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(kind))
    return b"".join((struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)))
