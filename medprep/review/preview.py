"""Choosing the images of a contact sheet, and drawing each."""

import logging
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from medprep.conversion import saved_recipe
from medprep.errors import InputError, MedprepError, UsageError
from medprep.formats.images import encode_png
from medprep.notes import NOTES
from medprep.recipe_files import RecipeSource
from medprep.review.drawing.contact_sheet import Card, draw_sheet
from medprep.review.drawing.tile import Array, Overlay, assign_colours, draw_tile, to_eight_bits
from medprep.review.overlays import BoxLayer, MaskLayer
from medprep.review.pictures import channel_names, composite, name_of, varied
from medprep.settings import flag_of
from medprep.store.destination import Destination, Location
from medprep.summary import Progress, Summary, Tally
from medprep.tables.manifest import read_manifest
from medprep.tables.matching import Image
from medprep.training import Pixels, converted_images

log = logging.getLogger(__name__)

_NAME = "preview.png"
_TOLD_NOTES = set(NOTES) - {"uneven-spacing", "missing-slices"}  # any sample has gaps
_MOST_IMAGES, _SMALLEST_TILE, _LARGEST_TILE = 200, 64, 1024
_CANDIDATES, _CANDIDATES_TO_MARK = 3, 20  # files converted for each one shown; few have a mask


def preview(
    src: Location,
    recipe: RecipeSource = None,
    *,
    masks: Location | None = None,
    boxes: Location | None = None,
    count: int = 12,
    tile: int = 224,
    key_file: Location | None = None,
    exclude: Location | None = None,
    out: Location | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Summary:
    """Draw `count` images of a manifest, or of a DICOM tree under `convert`'s settings.

    >>> preview("train_images", window=["brain", "bone"], masks="rle_masks.csv")  # doctest: +SKIP
    """
    if not 1 <= count <= _MOST_IMAGES:
        raise UsageError(f"--count {count}: give 1 to {_MOST_IMAGES} images.")
    if not _SMALLEST_TILE <= tile <= _LARGEST_TILE:
        raise UsageError(f"--tile {tile}: give {_SMALLEST_TILE} to {_LARGEST_TILE} pixels.")
    converting = {"recipe": recipe, "key_file": key_file, "exclude": exclude, **settings}
    converting = {name: value for name, value in converting.items() if value is not None}
    tally = Tally()
    if os.fspath(src).lower().endswith(".csv"):
        if converting:
            raise UsageError(
                f"{flag_of(next(iter(converting)))} is for converting, and {src} lists finished "
                "images. To try it, preview the DICOM folder."
            )
        destination = Destination.of_table(src) if out is None else Destination.for_input(src, out)
        sheet = _Sheet(src, masks, boxes, tally).draw(count, tile)
    else:
        destination = Destination.for_input(src, out)
        with tempfile.TemporaryDirectory(prefix="medprep-preview-") as folder:
            if dry_run and key_file:  # `convert` would make the key, or write beside it
                converting["key_file"] = os.path.join(folder, "key")
            sample = count * (_CANDIDATES_TO_MARK if masks or boxes else _CANDIDATES)
            manifest = _convert_sample(
                src, folder, tally, sample=sample, jobs=jobs, progress=progress, **converting
            )
            sheet = _Sheet(manifest, masks, boxes, tally, is_sample=True).draw(count, tile)
    summary = tally.summary()
    if not dry_run:
        with destination.publishing(_NAME) as scratch:
            scratch.write_bytes(encode_png(sheet))
        destination.disk.flush()
        summary.outputs.append(destination.locate(_NAME))
    return summary


def _convert_sample(src: Location, folder: str, tally: Tally, **arguments: Any) -> str:
    """Returns the manifest, whose failures go into `tally`."""
    from medprep.conversion import convert

    manifest = os.path.join(folder, "out", "manifest.csv")
    summary = convert(src, out=os.path.dirname(manifest), **{**arguments, "headers": False})
    if not summary.ok:
        first = summary.findings[0]
        raise UsageError(f"No sampled file of {src} converts. {first.example}: {first.message}.")
    for row in read_manifest(manifest):
        if row["status"] == "failed":
            tally.count(row["source"], "failed", row["reason"], row["message"])
    return manifest


class _Sheet:
    def __init__(
        self,
        manifest: Location,
        masks: Location | None,
        boxes: Location | None,
        tally: Tally,
        is_sample: bool = False,
    ) -> None:
        self._images, format = converted_images(manifest, None, by_stack=False)
        self._pixels = Pixels(manifest, self._images, format)
        self._recipe = saved_recipe(Destination.of_table(manifest))
        self._masks = None if masks is None else MaskLayer(masks, self._images)
        self._boxes = None if boxes is None else BoxLayer(boxes, self._images)
        self._layers = [layer for layer in (self._masks, self._boxes) if layer]
        self._colours = assign_colours(name for layer in self._layers for name in layer.names)
        self._tally, self._noun = tally, "sampled images" if is_sample else "converted images"
        if is_sample and self._boxes and self._boxes.is_moved:
            raise UsageError(
                f"The boxes of {boxes} were moved onto converted images. "
                "Preview their manifest, or give the table in source pixels."
            )
        for table, layer in ((masks, self._masks), (boxes, self._boxes)):
            if layer and not layer.marked:
                log.warning("%s marks nothing on the %d images here.", table, len(self._images))

    def draw(self, count: int, tile: int) -> Array:
        marked = {place for layer in self._layers for place in layer.marked}
        places = _choose(self._images, marked, count)
        title = f"{len(places)} of {len(self._images):,} {self._noun}"
        if self._recipe.keeps_values:
            title += ", each stretched from p0.5 to p99.5 for this sheet"
        return draw_sheet(title, self._colours, [self._card(place, tile) for place in places])

    def _card(self, place: int, side: int) -> Card:
        image = self._images[place]
        name = name_of(image)
        label = f"{image['Modality']} {image['height']}x{image['width']}".strip()
        for note in sorted(_TOLD_NOTES.intersection(image["notes"].split(";"))):
            self._tally.note(name, note, NOTES[note].meaning)
        try:
            array = self._pixels.frame(place)
        except MedprepError as error:
            self._tally.count(name, "failed", "unreadable", str(error))
            return Card(name, [("cannot be read", np.zeros((side, side, 3), np.uint8))])
        if array.ndim == 2:
            label += f", {channel_names(self._recipe, 1, False)[0]}"
        try:
            masks = self._masks.read(place) if self._masks else {}
            self._tally.count(name, "ok")
        except InputError as error:
            masks, label = {}, f"mask not drawn: {error.reason}"
            remedy = "make the masks with `medprep masks TABLE --images MANIFEST`"
            self._tally.count(name, "failed", error.reason, f"{error}; {remedy}")
        overlay = Overlay(masks, self._boxes.marks.get(place, []) if self._boxes else [])
        tiles = [(label, draw_tile(composite(array, self._recipe), side, overlay, self._colours))]
        if array.ndim == 3 and not (image.get("colour") and array.shape[2] == 3):
            names = channel_names(self._recipe, array.shape[2], bool(image.get("colour")))
            steps = self._recipe.neighbours
            for channel, window in enumerate(names):
                grey = to_eight_bits(array[..., channel], not self._recipe.keeps_values)
                # A composite of several slices is too blurred to judge an outline on.
                is_own = len(steps) > 1 and steps[channel * len(steps) // len(names)] == 0
                shown = overlay if is_own else Overlay()
                tiles.append((window, draw_tile(grey, side, shown, self._colours)))
        return Card(name, tiles)


def _choose(images: Sequence[Image], marked: set[int], count: int) -> list[int]:
    """Mostly images with something on them, and a few without, which may lack a mask wrongly."""
    plain = [place for place in range(len(images)) if place not in marked]
    chosen = varied(images, sorted(marked), count - min(len(plain), count // 4))
    return chosen + varied(images, plain, count - len(chosen))
