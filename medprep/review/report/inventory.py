"""All that the report knows of a converted data set, read once."""

import logging
import math
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medprep.conversion import read_records, saved_recipe
from medprep.errors import MedprepError
from medprep.imaging.frame import Array
from medprep.imaging.render import measure_greys
from medprep.recipe import PIXEL_FORMATS
from medprep.records import Greys
from medprep.review.pictures import spread
from medprep.store.destination import Destination, Location
from medprep.tables.manifest import read_manifest
from medprep.tables.matching import Image
from medprep.training import Pixels

log = logging.getLogger(__name__)

_SAMPLE_IMAGES = 500
_BLANK_SHARE = 0.99


@dataclass(frozen=True)
class Kind:
    """The measured images of one modality and number of channels, which compare with each other."""

    modality: str
    is_colour: bool
    places: list[int]
    means: Array
    """A row for each image, and a column for each channel. So are the `deviations`."""
    deviations: Array


class Inventory:
    """An image is known by its place among `images`: the manifest's rows that are `ok`."""

    def __init__(self, manifest: Location) -> None:
        self.destination = Destination.of_table(manifest)
        self.images: list[Image] = []
        self.others: list[Image] = []
        for row in read_manifest(manifest):
            shared = dict(zip(row, map(sys.intern, row.values()), strict=True))  # most cells repeat
            (self.images if row["status"] == "ok" else self.others).append(shared)
        self.recipe = saved_recipe(self.destination)
        format = next(name for name in PIXEL_FORMATS if name in self.recipe.format)
        self._pixels = Pixels(manifest, self.images, format)
        self.unreadable: set[int] = set()
        """Of the images that were opened."""
        self.greys: dict[int, Greys] = {}
        self.scanners: dict[int, tuple[str, str]] = {}
        self._digests: dict[int, str] = {}
        self._read_records()
        self.is_recorded = len(self.greys) == len(self.images)
        if not self.is_recorded:
            self._sample()

    def read(self, place: int) -> Array | None:
        with suppress(MedprepError):  # its message has a path of this machine, and pages are shared
            return self._pixels.frame(place)
        self.unreadable.add(place)
        return None

    @property
    def among(self) -> str:
        """Words to follow a count of images, if only some were measured."""
        return "" if len(self.greys) == len(self.images) else f" of {len(self.greys):,} sampled"

    def is_blank(self, place: int) -> bool:
        greys = self.greys[place]
        return greys.lowest_share >= _BLANK_SHARE or not any(greys.deviation)

    @cached_property
    def identical(self) -> list[list[int]]:
        """Sets of images with equal stored pixels. Blank ones are equal by nature."""
        sets = defaultdict(list)
        for place, digest in self._digests.items():
            sets[digest].append(place)
        return [places for places in sets.values() if places[1:] and not self.is_blank(places[0])]

    @cached_property
    def kinds(self) -> list[Kind]:
        """The commonest first."""
        groups = defaultdict(list)
        for place, greys in self.greys.items():
            image = self.images[place]
            groups[image["Modality"], bool(image.get("colour")), len(greys.mean)].append(place)
        return [
            Kind(
                modality,
                is_colour,
                places,
                np.array([self.greys[place].mean for place in places]),
                np.array([self.greys[place].deviation for place in places]),
            )
            for (modality, is_colour, _), places in sorted(groups.items(), key=lambda g: -len(g[1]))
        ]

    @cached_property
    def source_spacings(self) -> Array:
        """Millimetres between rows and between columns before any resizing, or NaN."""

        def column(name: str) -> Array:
            return np.array([float(image[name] or math.nan) for image in self.images])

        return np.column_stack([column(f"spacing_{a}") * column(f"scale_{a}") for a in "yx"])

    def _read_records(self) -> None:
        places = defaultdict(list)
        for place, image in enumerate(self.images):
            places[image["source"]].append(place)
        found = {}
        for record in read_records(self.destination):
            slices = {(one.frame, one.place): one for one in record.slices}
            for place in places.get(record.source, ()):
                frame, position = int(self.images[place]["frame"]), int(self.images[place]["slice"])
                made = slices.get((frame, None)) or slices.get((frame, position))
                if made and record.image:
                    found[place] = made
                    self.scanners[place] = record.image.manufacturer, record.image.model
        for place in sorted(found):  # records come in the order in which workers finished
            self.greys[place], self._digests[place] = found[place].greys, found[place].pixels

    def _sample(self) -> None:
        places = spread(range(len(self.images)), _SAMPLE_IMAGES)
        log.warning(
            "%s has no record of some images, so %d are opened and measured instead.",
            *(self.destination.locate(".medprep"), len(places)),
        )
        arrays = ((place, self.read(place)) for place in places)
        self.greys = {p: measure_greys(array) for p, array in arrays if array is not None}
        self.scanners, self._digests = {}, {}
