"""A mask's objects, and each one's outline as a single polygon."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from medprep.imaging.frame import Array
from medprep.training.samples import Samples

Point = tuple[int, int]


class MaskObject(NamedTuple):
    """One object, cut out by its box, so that many small ones cost no more than their pixels."""

    class_number: int
    top: int
    left: int
    pixels: Array


def mask_objects(samples: Samples, index: int) -> Iterator[MaskObject]:
    """Yield a sample's instances if they are numbered, else the connected parts of each class."""
    assert samples.masks
    mask, layout = samples.mask(index), samples.masks.layout
    for class_number, name in enumerate(samples.masks.classes):
        if layout == "labels":
            plane = mask == samples.masks.values[name]
        else:
            plane = np.atleast_3d(mask)[..., class_number]
        if not plane.any():
            continue
        if layout != "instances":
            plane = cv2.connectedComponents((plane != 0).astype(np.uint8, order="C"))[1]
        ys, xs = np.nonzero(plane)
        order = np.argsort(plane[ys, xs], kind="stable")
        ys, xs = ys[order], xs[order]
        starts = np.flatnonzero(np.diff(plane[ys, xs])) + 1
        for y, x in zip(np.split(ys, starts), np.split(xs, starts), strict=True):
            top, left = int(y.min()), int(x.min())
            pixels = np.zeros((y.max() + 1 - top, x.max() + 1 - left), np.uint8)
            pixels[y - top, x - left] = 1
            yield MaskObject(class_number, top, left, pixels)


def outline(found: MaskObject) -> Array:
    """Return one polygon, `(n, 2)` as x and y, that holds the object's pixel centres and no other.

    It runs a quarter of a pixel inside the object's edge, so that even a lone pixel has an area,
    and a reader that cuts coordinates to whole pixels stays on the object. Holes and further parts
    are joined to it by bridges of no width.
    """
    doubled = np.pad(found.pixels.repeat(2, axis=0).repeat(2, axis=1), 1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    rings: list[list[Point]] = [list(map(tuple, contour[:, 0].tolist())) for contour in contours]
    is_hole = (hierarchy[0, :, 3] >= 0).tolist()
    parts = [ring for ring, hole in zip(rings, is_hole, strict=True) if not hole]
    holes = [ring for ring, hole in zip(rings, is_hole, strict=True) if hole]

    path = _Path(parts[0])
    for earlier, part in pairwise(parts):
        start = _nearest(part, _nearest(earlier, part[0]))
        path.insert(part, start, at=_nearest(earlier, start))
    # From the top down, so that the edge above a hole is in the path already, and the bridge
    # to it crosses nothing but the object.
    for hole in sorted(holes, key=lambda ring: min(y for _, y in ring)):
        x, y = start = min(hole, key=lambda point: point[1])
        while doubled[y - 1, x]:
            y -= 1
        path.insert(hole, start, at=(x, y))
    return (_corners(np.array(path.points())) - 0.5) / 2 + (found.left, found.top)


class _Path:
    """A closed path, as a linked list into which a ring is put in the time of its own length."""

    def __init__(self, ring: list[Point]) -> None:
        self._points = list(ring)
        self._next = [*range(1, len(ring)), 0]
        self._node_at = {point: node for node, point in enumerate(ring)}

    def insert(self, ring: list[Point], start: Point, at: Point) -> None:
        """Go from `at` to `start`, once around the ring, and back the same way."""
        turn, first, node = ring.index(start), len(self._points), self._node_at[at]
        detour = [*ring[turn:], *ring[:turn], start, at]
        self._points += detour
        self._next += [*range(first + 1, first + len(detour)), self._next[node]]
        self._next[node] = first
        self._node_at.update((point, first + step) for step, point in enumerate(detour))

    def points(self) -> list[Point]:
        ordered, node = [], 0
        for _ in self._points:
            ordered.append(self._points[node])
            node = self._next[node]
        return ordered


def _nearest(ring: list[Point], to: Point) -> Point:
    return min(ring, key=lambda point: abs(point[0] - to[0]) + abs(point[1] - to[1]))


def _corners(points: Array) -> Array:
    """Leave out the points in the middle of straight lines."""
    steps = points - np.roll(points, 1, axis=0)
    corners: Array = points[(steps != np.roll(steps, -1, axis=0)).any(axis=1)]
    return corners
