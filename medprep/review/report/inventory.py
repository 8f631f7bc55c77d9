"""All that the report knows of a converted data set, read once."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medprep.errors import MedprepError
from medprep.imaging.frame import Array
from medprep.imaging.render import measure_greys
from medprep.lists import group_by
from medprep.recipe import Recipe
from medprep.records import Greys
from medprep.review.choosing import open_images, picture_of, spread
from medprep.settings import Location
from medprep.tables import ManifestRow

log = logging.getLogger(__name__)

_SAMPLE_IMAGES = 500
_BLANK_SHARE, _SATURATED_SHARE = 0.99, 0.5


@dataclass(frozen=True)
class Peers:
    """Measured images that compare with each other: of one modality, settings and channels."""

    images: list[ManifestRow]
    recipe: Recipe
    means: Array  # a row for each image, and a column for each channel
    deviations: Array

    @property
    def modality(self) -> str:
        return self.images[0].modality or "unknown"

    @property
    def is_colour(self) -> bool:
        return self.images[0].is_colour


class Inventory:
    """A manifest's rows, with what `convert` measured of each image."""

    def __init__(self, manifest: Location) -> None:
        self.converted = open_images(manifest)
        self.destination = self.converted.destination
        self.rows = [row for row in self.converted if row.source]
        self.images = [row for row in self.rows if row.is_converted]
        self.unreadable: dict[ManifestRow, None] = {}  # of the images that were opened
        self.greys: dict[ManifestRow, Greys] = {}
        self.scanners: dict[ManifestRow, tuple[str, str]] = {}
        self._digests: dict[ManifestRow, str] = {}
        self._read_records()
        self.is_recorded = len(self.greys) == len(self.images)
        if not self.is_recorded:
            self._sample()

    def read(self, image: ManifestRow) -> Array | None:
        """Return an image's pixels, or None if its file cannot be read."""
        with suppress(MedprepError):  # its message has a path of this machine, and pages are shared
            return self.converted.read(picture_of(self.converted, image))
        self.unreadable[image] = None
        return None

    @property
    def of_sampled(self) -> str:
        """Words to follow a count of images, if only some were measured."""
        return "" if len(self.greys) == len(self.images) else f" of {len(self.greys):,} sampled"

    def is_blank(self, image: ManifestRow) -> bool:
        greys = self.greys[image]
        return greys.lowest_share >= _BLANK_SHARE or not any(greys.deviation)

    def is_saturated(self, image: ManifestRow) -> bool:
        return self.greys[image].highest_share >= _SATURATED_SHARE and not self.is_blank(image)

    @cached_property
    def identical(self) -> list[list[ManifestRow]]:
        """Sets of images with equal stored pixels. Blank ones are equal by nature."""
        sets = group_by(self._digests, self._digests.__getitem__)
        return [images for images in sets if images[1:] and not self.is_blank(images[0])]

    @cached_property
    def peers(self) -> list[Peers]:
        """The largest group first."""
        groups = group_by(
            self.greys, lambda i: (i.modality, i.is_colour, i.variant, len(self.greys[i].mean))
        )
        return [
            Peers(
                images,
                self.converted.recipe_of(images[0]),
                np.array([self.greys[image].mean for image in images]),
                np.array([self.greys[image].deviation for image in images]),
            )
            for images in sorted(groups, key=len, reverse=True)
        ]

    @cached_property
    def source_spacings(self) -> Array:
        """For each of `rows`: millimetres between its source's rows and columns, or NaN."""

        def column(name: str) -> Array:
            return np.array(
                [float(cell or math.nan) for cell in self.converted.column(name)[: len(self.rows)]]
            )

        return abs(np.column_stack([column(f"spacing_{a}") * column(f"scale_{a}") for a in "yx"]))

    def _read_records(self) -> None:
        found = dict(self.converted.measurements())
        for image in filter(found.__contains__, self.images):
            self.greys[image], self._digests[image], self.scanners[image] = found[image]

    def _sample(self) -> None:
        sample = spread(self.images, _SAMPLE_IMAGES)
        log.warning(
            "%s has no record of some images, so %d are opened and measured instead.",
            *(self.destination.locate(".medprep"), len(sample)),
        )
        arrays = ((image, self.read(image)) for image in sample)
        self.greys = {image: measure_greys(array) for image, array in arrays if array is not None}
        self.scanners, self._digests = {}, {}
