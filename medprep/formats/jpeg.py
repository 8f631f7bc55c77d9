"""JPEG: grey or RGB, of 8 bits."""

import imagecodecs
import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array
from medprep.recipe import Recipe

_LONGEST_SIDE = 65_500
_END_OF_IMAGE = b"\xff\xd9"


def encode(image: Array, recipe: Recipe | None) -> bytes:
    if max(image.shape) > _LONGEST_SIDE:
        raise InputError("too-large", "it is too long for a JPEG; use -f png or --size")
    settings = recipe or Recipe  # the class has the defaults
    sampling = settings.subsampling if image.ndim == 3 else None
    image = np.ascontiguousarray(image)
    data = imagecodecs.jpeg8_encode(image, settings.quality, subsampling=sampling, optimize=False)
    return bytes(data)


def decode(data: bytes) -> Array:
    if not data.endswith(_END_OF_IMAGE):  # the decoder would paint the missing part grey
        raise EOFError("it is cut short")
    return np.asarray(imagecodecs.jpeg8_decode(data))
