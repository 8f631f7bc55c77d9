"""A volume in its three planes, turned as radiologists view them, with the sides lettered."""

from collections.abc import Iterable, Mapping

import cv2
import numpy as np

from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid, Turn
from medprep.review.drawing.tile import Colour, Overlay, draw_tile

# After a turn to LPI, each axis is crossed by this plane, which has these sides at its top, bottom,
# left and right.
_PLANES = (("axial", "APRL"), ("coronal", "SIRL"), ("sagittal", "SIAP"))
_LETTER, _LETTER_SCALE, _FONT = (255, 235, 120), 0.45, cv2.FONT_HERSHEY_SIMPLEX


def cut_planes(volume: Array, grid: Grid, centre: tuple[int, ...]) -> list[Array]:
    """Return the axial, coronal and sagittal planes through the voxel `centre`."""
    turn = Turn.towards(grid.steps, "LPI")
    turned = turn.apply(volume)
    at = np.rint(grid.turned(turn).to_index(grid.to_patient(centre))).astype(int)
    return [turned.take(index, axis) for axis, index in enumerate(at)]


def draw_planes(
    planes: Iterable[Array],
    masks: Mapping[str, list[Array]],
    grid: Grid,
    side: int,
    colours: Mapping[str, Colour],
) -> list[tuple[str, Array]]:
    """Return a named tile for each of `cut_planes`' pictures, all to one scale in millimetres."""
    turned = grid.turned(Turn.towards(grid.steps, "LPI"))
    extents = np.multiply(turned.shape, turned.spacing)
    lengths = np.maximum(np.rint(extents * side / extents.max()).astype(int), 1)
    tiles = []
    for axis, (plane, (name, letters)) in enumerate(zip(planes, _PLANES, strict=True)):
        height, width = np.delete(lengths, axis).tolist()
        overlay = Overlay({name: cuts[axis] for name, cuts in masks.items() if cuts[axis].any()})
        tile = np.zeros((side, side, 3), np.uint8)
        top, left = (side - height) // 2, (side - width) // 2
        drawn = draw_tile(plane, (height, width), overlay, colours)
        tile[top : top + height, left : left + width] = drawn
        middle, end = side // 2 - 4, side - 12
        spots = (middle, 12), (middle, side - 3), (2, middle + 9), (end, middle + 9)
        for letter, spot in zip(letters, spots, strict=True):
            cv2.putText(tile, letter, spot, _FONT, _LETTER_SCALE, _LETTER, 1, cv2.LINE_AA)
        tiles.append((name, tile))
    return tiles
