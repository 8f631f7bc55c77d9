"""A synthetic head, drawn in millimetres so that it can be imaged at any size.

x runs to the patient's left, y to the back and z up, from the middle of the ventricles.
"""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

FIELD_MM = 230.0  # the height of every slice
LESIONS = ("intraparenchymal", "subdural")
_FINE_ROWS = 768  # tissues are drawn this finely and then averaged, as a scanner blurs edges


class Tissue(IntEnum):
    AIR, SKIN, FAT, BONE, MARROW, FLUID, GREY, WHITE, FALX, CALCIUM, OEDEMA, HOLDER = range(12)
    INTRAPARENCHYMAL, SUBDURAL = 12, 13


# In the order of `Tissue`.
_HOUNSFIELD = np.float32([-1000, 45, -85, 1350, 600, 6, 38, 27, 56, 170, 17, 120, 68, 63])
_T2_SIGNAL = np.float32([0, 260, 720, 25, 430, 1000, 470, 320, 120, 60, 760, 0, 190, 230])


@dataclass(frozen=True)
class Head:
    """One patient. The seed decides shape, pose, and where the lesions lie."""

    seed: int
    lesions: tuple[str, ...] = ()


def ct_slice(
    head: Head, z: float, shape: tuple[int, int] = (512, 512), noise: float = 4.0
) -> NDArray[np.int16]:
    """Hounsfield units, with correlated noise whose standard deviation is `noise`."""
    values = _image(_HOUNSFIELD[tissues(head, z, shape)], shape)
    return np.rint(values + noise * _grain(head, z, shape)).clip(-1024, 3071).astype(np.int16)


def mr_slice(head: Head, z: float, shape: tuple[int, int], noise: float = 9.0) -> NDArray[np.int16]:
    """A T2-weighted magnitude image."""
    values = _image(_T2_SIGNAL[tissues(head, z, shape)], shape)
    return np.rint(np.abs(values + noise * _grain(head, z, shape))).astype(np.int16)


def lateral_radiograph(head: Head, shape: tuple[int, int]) -> NDArray[np.int16]:
    """The vault from the side, in 12 bits. Air is highest, as MONOCHROME1 has it."""
    rows, columns = shape
    lines = []
    for z in 95 - np.arange(rows) * FIELD_MM / columns:
        labels = tissues(head, z, (1, 1), fine_rows=2 * columns)
        density = np.where(labels == Tissue.HOLDER, 0, _HOUNSFIELD[labels] / 1000 + 1)
        lines.append((density**1.6).mean(axis=1) * FIELD_MM)
    passed = np.exp(-0.005 * _image(np.float32(lines), shape))
    return np.rint(3900 * passed + 8 * _grain(head, 0, shape)).astype(np.int16)


def lesion_masks(head: Head, z: float, shape: tuple[int, int]) -> dict[str, NDArray[np.bool_]]:
    """For each kind of lesion, the pixels that it fills by more than half."""
    labels = tissues(head, z, shape)
    return {n: _image(np.float32(labels == Tissue[n.upper()]), shape) > 0.5 for n in LESIONS}


def tissues(
    head: Head, z: float, shape: tuple[int, int], fine_rows: int = _FINE_ROWS
) -> NDArray[np.uint8]:
    """A map of `Tissue` with the proportions of `shape`."""
    section = _Section(head, z, fine_rows, round(fine_rows * shape[1] / shape[0]))
    section.draw_skull()
    section.draw_brain()
    section.draw_ventricles()
    if "intraparenchymal" in head.lesions:
        section.draw_haematoma()
    if "subdural" in head.lesions:
        section.draw_subdural()
    return section.labels


class _Section:
    """One axial cut, painted from the outside in."""

    def __init__(self, head: Head, z: float, rows: int, columns: int) -> None:
        random = np.random.default_rng(head.seed)
        self.head, self.z, self.step = head, z, FIELD_MM / rows
        self.side = 1 if head.seed % 2 else -1
        self.ventricle_width, self.lesion_size = random.uniform(0.85, 1.3, 2).tolist()
        self.labels = np.zeros((rows, columns), np.uint8)
        down, across = np.indices((rows, columns), np.float32)
        down, across = (down - rows / 2) * self.step, (across - columns / 2) * self.step
        holder = np.abs(np.hypot(across, down - 19) - 89) < 1.1
        self.labels[holder & (down > 45)] = Tissue.HOLDER

        turn, scale = random.uniform(-0.11, 0.11), random.uniform(0.94, 1.01)
        cos, sin = float(np.cos(turn) / scale), float(np.sin(turn) / scale)
        self.x, self.y = across * cos + down * sin, down * cos - across * sin
        self.aside = np.abs(self.x)
        self.angle = np.arctan2(self.x, -self.y)  # from the forehead
        # An egg, narrower in front; `depth` is millimetres below its skin.
        half_width = random.uniform(74, 79) * (1 + 0.07 * np.tanh(self.y / 55))
        reach = (self.aside / half_width) ** 2.2 + (np.abs(self.y) / 98) ** 2.2
        self.depth = 84 * (1 - np.sqrt(reach ** (2 / 2.2) + (z / 84) ** 2))
        self.wander = self._smooth_field(random, 9), self._smooth_field(random, 9)

    def draw_skull(self) -> None:
        temple = 2.2 * np.exp(-(((np.abs(self.angle) - 1.3) / 0.45) ** 2))
        ridges = 4 * np.exp(-((self.x / 3) ** 2)) * np.exp(-((self.z / 45) ** 2))
        self._paint(self.depth > 0, Tissue.SKIN)
        self._paint(self.depth > 1.6, Tissue.FAT)
        self._paint(self.depth > 4.2, Tissue.SKIN)
        self._paint(self.depth > 5.2 + temple, Tissue.BONE)
        self._paint(np.abs(self.depth - 8.4) < 1.1 - temple + 0.3 * self.wander[0], Tissue.MARROW)
        self.inside = self.depth - 11.5 - ridges
        self._paint(self.inside > 0, Tissue.FLUID)

    def draw_brain(self) -> None:
        gap = 11 if self.z > 26 else 0  # above the corpus callosum the hemispheres part fully
        midline = (np.abs(self.y + 2) > 42 - 4 * gap) & (self.inside > 0)
        fissure = midline & (self.aside < 1.3 + 0.3 * self.wander[1])
        fluid = (self.inside < 0.9) | fissure | self._sulci()
        below = cv2.distanceTransform(np.uint8(~fluid), cv2.DIST_L2, 5) * self.step
        self._paint(below > 0, Tissue.GREY)
        self._paint(below > 3.8, Tissue.WHITE)
        self._paint(midline & (self.aside < 0.55), Tissue.FALX)
        self._paint(self._pair((11, 10, -8), (8.5, 14, 15), -0.25), Tissue.GREY)  # thalamus
        self._paint(self._pair((26, -8, -8), (6.5, 18, 15), -0.25), Tissue.GREY)  # lentiform
        self._paint(self._pair((14, -22, -2), (5.5, 10, 16), 0.2), Tissue.GREY)  # caudate

    def draw_ventricles(self) -> None:
        wide = self.ventricle_width
        bow = 4.5 + 0.0085 * (self.y + 7) ** 2
        body = ((self.aside - bow) / (4.6 * wide)) ** 2 + (self.y / 38) ** 2
        self._paint((body + ((self.z - 11) / 12) ** 2 < 1) & (self.aside > 0.6), Tissue.FLUID)
        horns = self._pair((7.5, -25, -2), (3.6 * wide, 13, 15), 0.5)
        atria = self._pair((22, 33, -3), (4.6 * wide, 13, 15), -0.35)
        third = self._pair((0, 2, -13), (1.9 * wide, 13, 12))
        self._paint((horns & (self.aside > 0.6)) | atria | third, Tissue.FLUID)
        self._paint(self._pair((21, 30, -4), (1.6, 2.8, 6), -0.35), Tissue.CALCIUM)  # plexus

    def draw_haematoma(self) -> None:
        x = self.x - 31 * self.side + 1.3 * self.wander[0]
        y = self.y + 12 - 9 * (self.head.seed % 4) + 1.3 * self.wander[1]
        reach = np.sqrt((x / 11) ** 2 + (y / 17) ** 2 + ((self.z - 4) / 17) ** 2) / self.lesion_size
        brain = (self.labels == Tissue.WHITE) | (self.labels == Tissue.GREY)
        self._paint(brain & (reach < 1.28), Tissue.OEDEMA)
        self._paint(reach < 1, Tissue.INTRAPARENCHYMAL)

    def draw_subdural(self) -> None:
        along = (self.angle + self.side * (1.3 + 0.15 * (self.head.seed % 3))) / 1.05
        thickness = 8 * self.lesion_size * (1 - along**2 - ((self.z - 20) / 30) ** 2)
        self._paint((self.inside > 0) & (self.inside < thickness), Tissue.SUBDURAL)

    def _sulci(self) -> NDArray[np.bool_]:
        """Clefts that wind inwards from the surface, each to a depth of its own."""
        turns = (self.angle + 0.035 * self.wander[0] + self.z / 300) * 34 / (2 * np.pi)
        nearest = np.rint(turns)
        lengths = np.random.default_rng([self.head.seed, 1]).uniform(7, 21, 34)
        left = 1 - self.inside / lengths[nearest.astype(int) % 34]
        across = np.abs(turns - nearest) * np.hypot(self.x, self.y) * 2 * np.pi / 34
        return (left > 0) & (across < 0.25 + 0.55 * left + 0.2 * self.wander[1])

    def _pair(
        self, centre: tuple[float, ...], radii: tuple[float, ...], lean: float = 0
    ) -> NDArray[np.bool_]:
        """An ellipsoid and its mirror image, with the front leaning outwards by `lean`."""
        y = self.y - centre[1] + 0.5 * self.wander[1]
        x = self.aside - centre[0] + lean * y + 0.4 * self.wander[0]
        height = (self.z - centre[2]) / radii[2]
        return (x / radii[0]) ** 2 + (y / radii[1]) ** 2 + height**2 < 1

    def _smooth_field(self, random: np.random.Generator, millimetres: float) -> NDArray[np.float32]:
        """Random bumps of about this size, which change gradually from slice to slice."""
        knots = round(FIELD_MM / millimetres)
        first, second = random.standard_normal((2, knots, knots), np.float32)
        blend = first * np.cos(self.z / 12) + second * np.sin(self.z / 12)
        return cv2.resize(np.float32(blend), self.labels.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def _paint(self, where: NDArray[np.bool_], tissue: Tissue) -> None:
        self.labels[where] = tissue


def _image(fine: NDArray[np.float32], shape: tuple[int, int]) -> NDArray[np.float32]:
    return cv2.resize(cv2.GaussianBlur(fine, (0, 0), 1), shape[::-1], interpolation=cv2.INTER_AREA)


def _grain(head: Head, z: float, shape: tuple[int, int]) -> NDArray[np.float32]:
    random = np.random.default_rng([head.seed, round(10 * z) % 100_000])
    grain = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), 0.6)
    return grain / grain.std()
