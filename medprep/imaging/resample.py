"""Applies a `Placement` to an image or a mask."""

import cv2
import numpy as np
from numpy.typing import NDArray

from medprep.imaging.frame import Array
from medprep.imaging.placement import Box, Placement


def move_image(image: Array, placement: Placement, fill: float = 0) -> Array:
    """Area averaging along an axis that shrinks, and linear along one that grows."""
    if _is_identity(image, placement):
        return image
    top, left, bottom, right = placement.crop or Box(0, 0, *image.shape[:2])
    height = round((bottom - top) * placement.scale_y)
    width = round((right - left) * placement.scale_x)
    inner = _resize(image[top:bottom, left:right], height, width)
    if (height, width) == placement[:2]:
        return inner
    y = round(top * placement.scale_y + placement.offset_y)
    x = round(left * placement.scale_x + placement.offset_x)
    inner = inner[max(-y, 0) : placement.height - y, max(-x, 0) : placement.width - x]
    y, x = max(y, 0), max(x, 0)
    output = np.full((placement.height, placement.width, *image.shape[2:]), fill, image.dtype)
    output[y : y + inner.shape[0], x : x + inner.shape[1]] = inner
    return output


def move_mask(mask: Array, placement: Placement) -> Array:
    """Each output pixel takes the value under its centre, so no label is invented."""
    if _is_identity(mask, placement):
        return mask
    top, left, bottom, right = placement.crop or Box(0, 0, *mask.shape[:2])
    rows = _sources(placement.height, placement.scale_y, placement.offset_y)
    columns = _sources(placement.width, placement.scale_x, placement.offset_x)
    output = mask.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    output[(rows < top) | (rows >= bottom)] = 0
    output[:, (columns < left) | (columns >= right)] = 0
    return output


def _sources(length: int, scale: float, offset: float) -> NDArray[np.intp]:
    # The nudge settles centres that fall on an edge, whatever rounding the table's digits had.
    return np.floor((np.arange(length) + 0.5 - offset) / scale + 1e-6).astype(np.intp)


def _is_identity(array: Array, placement: Placement) -> bool:
    return placement == Placement(*array.shape[:2])


def _resize(image: Array, height: int, width: int) -> Array:
    rows, columns = image.shape[:2]
    if (rows, columns) == (height, width):
        return image
    if image.dtype.kind in "iu" and image.itemsize > 2:  # OpenCV cannot resize these
        rounded: Array = np.rint(_resize(image.astype(np.float64), height, width))
        return rounded.astype(image.dtype)
    if image.ndim == 3 and image.shape[2] > 4:
        return np.dstack([_resize(image[..., c], height, width) for c in range(image.shape[2])])
    if height < rows or width < columns:
        smaller = min(width, columns), min(height, rows)
        image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
    if height > rows or width > columns:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image
