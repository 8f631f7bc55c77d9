"""JPEG: grey or RGB, of 8 bits."""

import imagecodecs
import numpy as np

from medprep.errors import InputError
from medprep.imaging.channels import to_encodable
from medprep.imaging.frame import Array
from medprep.recipe import Recipe

_LONGEST_SIDE = 65_500
_END_OF_IMAGE = b"\xff\xd9"


def encode(image: Array, recipe: Recipe | None) -> bytes:
    if image.dtype != np.uint8:  # it would become a 12-bit JPEG, which few programs read
        raise TypeError(f"A JPEG holds 8 bits, and this image has the type {image.dtype}.")
    if max(image.shape) > _LONGEST_SIDE:
        raise InputError("too-large", "it is too long for a JPEG; use -f png or --size")
    settings, pixels = recipe or Recipe, to_encodable(image)  # the class has the defaults
    is_grey, is_padded = image.ndim == 2, pixels.shape != image.shape
    data = imagecodecs.jpeg8_encode(
        pixels,
        settings.quality,
        colorspace=imagecodecs.JPEG8.CS.EXT_RGBX if is_padded else None,
        outcolorspace=None if is_grey else "YCbCr",
        subsampling=None if is_grey else settings.subsampling,
        optimize=False,
    )
    return bytes(data)


def decode(data: bytes) -> Array:
    if not data.endswith(_END_OF_IMAGE):  # the decoder would paint the missing part grey
        raise EOFError("it is cut short")
    return np.asarray(imagecodecs.jpeg8_decode(data))
