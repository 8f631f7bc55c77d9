"""The earlier names of `medprep.formats.encode` and `decode`, until their users have moved."""

from medprep.formats import decode, encode
from medprep.imaging.frame import Array
from medprep.recipe import Recipe

__all__ = ["decode", "encode_jpeg", "encode_npy", "encode_png"]


def encode_jpeg(image: Array, quality: int = 95, subsampling: str = "444") -> bytes:
    return encode(image, "jpg", Recipe(quality=quality, subsampling=subsampling))


def encode_png(image: Array) -> bytes:
    return encode(image, "png")


def encode_npy(array: Array) -> bytes:
    return encode(array, "npy")
