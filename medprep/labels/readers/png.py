"""PNG masks, each of the size of the source image that its path names."""

import numpy as np

from medprep.errors import InputError
from medprep.formats import decode
from medprep.imaging.frame import Array
from medprep.inputs.png import PngFile
from medprep.labels.annotation import Annotation, ImageReference, Labels
from medprep.labels.readers import label_map
from medprep.labels.readers.file import LabelFile
from medprep.labels.shapes.flat import Bitmap

NAME = "PNG"
_PALETTE_TYPE = 3


def matches(file: LabelFile) -> bool:
    is_png = file.head.startswith(PngFile.starts) or file.is_named(".png")
    return is_png and file.head[128:132] != b"DICM"


def read(file: LabelFile) -> Labels:
    """Return an annotation for each grey, each place in a palette, or else each colour."""
    if not file.head.startswith(PngFile.starts):
        raise InputError("damaged", "it has no PNG header; export it again")
    size, _ = PngFile(file.reader).measure()
    label_map.check_shape(size, size[0] * size[1])
    data = file.stream().read()
    values, is_colour = _values(decode(data, "png"), data)
    threshold = None if is_colour else file.options.threshold
    structures = label_map.find_structures(lambda: [(0, values)], threshold, is_named=False)
    image = ImageReference("")
    annotations = [
        Annotation(image, f"#{value:06x}" if is_colour else str(value), Bitmap(size, runs), value)
        for (_, value), runs in structures.items()
    ]
    return Labels(annotations, [image], is_numbered=True)


def _values(pixels: Array, data: bytes) -> tuple[Array, bool]:
    """Return one number for each pixel, and whether it is a colour as 0xRRGGBB."""
    if pixels.ndim == 2:
        return pixels, False
    if pixels.shape[2] in (2, 4) and data[25] != _PALETTE_TYPE:
        pixels = pixels[..., :-1] * (pixels[..., -1:] > 0)  # what is transparent is background
    if data[25] != _PALETTE_TYPE and (pixels == pixels[..., :1]).all():
        return pixels[..., 0], False
    weights = np.array([1 << 16, 1 << 8, 1], np.int32)
    colours = (pixels[..., :3] >> 8 * (pixels.itemsize - 1)) @ weights
    if data[25] != _PALETTE_TYPE:
        return colours, True
    start = data.index(b"PLTE") + 4
    length = int.from_bytes(data[start - 8 : start - 4])
    palette = np.frombuffer(data, np.uint8, length, start).reshape(-1, 3) @ weights
    known, places = np.unique(palette, return_index=True)
    return places[np.searchsorted(known, colours)], False
