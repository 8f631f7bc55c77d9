"""JPEG: grey or RGB, of 8 bits."""

import cv2
import imagecodecs
import numpy as np

from medprep.errors import InputError
from medprep.imaging.channels import to_opencv
from medprep.imaging.frame import Array
from medprep.recipe import Recipe

_LONGEST_SIDE = 65_500
_SAMPLING = {
    "444": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    "420": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
}
_END_OF_IMAGE = b"\xff\xd9"


def encode(image: Array, recipe: Recipe | None) -> bytes:
    if image.dtype != np.uint8:  # OpenCV would saturate it
        raise TypeError(f"A JPEG holds 8 bits, and this image has the type {image.dtype}.")
    if max(image.shape) > _LONGEST_SIDE:
        raise InputError("too-large", "it is too long for a JPEG; use -f png or --size")
    settings = recipe or Recipe  # the class has the defaults
    flags = [cv2.IMWRITE_JPEG_QUALITY, settings.quality]
    if image.ndim == 3:
        flags += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, _SAMPLING[settings.subsampling]]
    is_done, data = cv2.imencode(".jpg", to_opencv(image), flags)
    if not is_done:
        raise InputError("unsupported", "OpenCV cannot encode it as a JPEG; use -f png")
    return data.tobytes()


def decode(data: bytes) -> Array:
    if not data.endswith(_END_OF_IMAGE):  # the decoder would paint the missing part grey
        raise EOFError("it is cut short")
    return np.asarray(imagecodecs.jpeg8_decode(data))
