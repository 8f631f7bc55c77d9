"""One image at viewing size, with masks and boxes laid over it."""

import colorsys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from medprep.imaging.frame import Array
from medprep.imaging.placement import Placement, plan_placement
from medprep.imaging.resample import move_image
from medprep.labels import Rectangle

Colour = tuple[int, int, int]

# First those that are rarest in composites of CT windows.
_COLOURS = (
    *((0, 230, 64), (0, 200, 255), (255, 64, 220), (255, 214, 0)),
    *((255, 122, 0), (150, 120, 255), (198, 255, 150), (229, 28, 35)),
)
_GOLDEN_TURN = 0.618034
_MASK_OPACITY = 0.22


@dataclass(frozen=True)
class Overlay:
    """What to draw on one image. Masks have the image's size."""

    masks: Mapping[str, Array] = field(default_factory=dict)
    boxes: Iterable[tuple[str, Rectangle]] = ()  # each with its name


def assign_colours(names: Iterable[str]) -> dict[str, Colour]:
    return {name: _colour(number) for number, name in enumerate(dict.fromkeys(names))}


def to_eight_bits(image: Array, windowed: bool) -> Array:
    """A windowed image keeps its greys. Any other is stretched from its p0.5 to its p99.5."""
    if windowed:
        return image if image.dtype == np.uint8 else np.rint(image / 257).astype(np.uint8)
    values = image.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 0)
    shares = np.nan_to_num(((values - low) / ((high - low) or 1)).clip(0, 1))
    stretched: Array = np.rint(shares * 255).astype(np.uint8)
    return stretched


def draw_tile(
    image: Array, side: int | tuple[int, int], overlay: Overlay, colours: Mapping[str, Colour]
) -> NDArray[np.uint8]:
    """Return an 8-bit image in RGB. `side` is its longer edge, or its height and width."""
    rows, columns = image.shape[:2]
    if isinstance(side, int):
        zoom = side / max(rows, columns)
        side = max(1, round(rows * zoom)), max(1, round(columns * zoom))
    placement = plan_placement(rows, columns, size=side, fit="stretch")
    tile = move_image(np.ascontiguousarray(image), placement)
    tile = np.dstack([tile] * 3) if tile.ndim == 2 else tile.copy()
    for name, mask in overlay.masks.items():
        _draw_mask(tile, _covered(mask, side), colours[name])
    for name, box in overlay.boxes:
        _draw_box(tile, box, placement, colours[name])
    return tile


def _covered(mask: Array, size: tuple[int, int]) -> Array:
    """Return the mask at a tile's size. Unlike in `move_mask`, shrinking hides no speck."""
    shrunk = min(size[0], mask.shape[0]), min(size[1], mask.shape[1])
    for step, least in ((shrunk, 0), (size, 0.5)):
        placement = plan_placement(*mask.shape, size=step, fit="stretch")
        mask = move_image((mask != 0).astype(np.float32, order="C"), placement) > least
    return mask


def _draw_mask(tile: Array, inside: Array, colour: Colour) -> None:
    tile[inside] = np.rint(tile[inside] * (1 - _MASK_OPACITY) + np.multiply(colour, _MASK_OPACITY))
    core = cv2.erode(inside.astype(np.uint8), np.ones((3, 3), np.uint8))
    tile[inside & (core == 0)] = colour


def _draw_box(tile: Array, box: Rectangle, placement: Placement, colour: Colour) -> None:
    far = 2 * max(tile.shape)  # OpenCV takes 32-bit coordinates
    left, top, right, bottom = map(round, np.clip(box.moved(placement), -far, far).tolist())
    if box.is_point:
        cv2.drawMarker(tile, (left, top), colour, cv2.MARKER_CROSS, 11)
    else:
        cv2.rectangle(tile, (left, top), (max(left, right - 1), max(top, bottom - 1)), colour)


def _colour(number: int) -> Colour:
    if number < len(_COLOURS):
        return _COLOURS[number]
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.55 + number % 3 * 0.2, 255)
    return round(red), round(green), round(blue)
