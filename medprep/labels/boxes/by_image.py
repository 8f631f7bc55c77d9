"""A table's boxes and points by converted image, for `Dataset`, `export` and `preview`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from medprep.codes import LABEL_CODES
from medprep.converted import Converted
from medprep.errors import InputError
from medprep.labels.annotation import Annotation, row_of
from medprep.labels.boxes.mover import BoxMover, MovedBox
from medprep.labels.readers.box_table import read_boxes
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.settings import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageBoxes:
    """Images are known by their places in the manifest. One that no row names is in neither."""

    by_image: dict[int, list[Annotation]]
    """In its own pixels. Empty if it has no finding, or its boxes were cropped away."""
    failed: dict[int, InputError]
    """Images with a box that is unusable. They are not negatives."""
    classes: list[str]
    """Those that have a box, in natural order. `[""]` if the table has no class column."""


def image_boxes(
    table: Location,
    manifest: Converted,
    on: str | Sequence[str] | None = (),
    pseudonyms: Pseudonyms | None = None,
    required: bool = True,
) -> ImageBoxes:
    """Return the boxes on each converted image.

    Args:
        table: Boxes or points in source pixels, or a boxes.csv.
        manifest: The converted images.
        on: The table's id columns. By default they are found by their names.
        pseudonyms: The key of a pseudonymised manifest, if the table has original ids.
        required: False if the manifest is only a sample, so that rows may well have no image.
    """
    boxes = read_boxes(table)
    mover = BoxMover(boxes, manifest, on, pseudonyms, required=required)
    by_image: dict[int, list[Annotation]] = {}
    failed: dict[int, InputError] = {}
    lost: list[InputError] = []
    all_moved = mover.move_all()
    for annotation, moved in zip(boxes.annotations, all_moved, strict=True):
        if moved.problem and moved.problem.reason != "outside":
            problem = InputError(moved.problem.reason, f"line {annotation.line}: {moved.problem}")
            if required or problem.reason != "no-image":
                lost.append(problem)
            if LABEL_CODES.status(problem.reason) == "failed":
                named = mover.join.places(row_of(annotation), any_frame=True)
                failed |= dict.fromkeys(_places_of(moved, manifest) or named, problem)
            continue
        found = [replace(annotation, shape=moved.box)] if moved.box else []
        for place in _places_of(moved, manifest):
            by_image.setdefault(place, []).extend(found)
    by_image = {place: [] for place in _slices_without_boxes(all_moved, manifest)} | by_image
    if lost:
        counts = f"{len(lost):,} of {len(boxes.ids):,}"
        log.warning("%s: %s rows are unusable or have no image. First: %s.", table, counts, lost[0])
    usable = {place: found for place, found in by_image.items() if place not in failed}
    return ImageBoxes(usable, failed, boxes.classes)


def _places_of(moved: MovedBox, manifest: Converted) -> list[int]:
    """Return the places of the images that a moved box is on."""
    if not (moved.images and moved.images[0].is_resliced):
        shown = (manifest.showing(image.source, image.frame) for image in moved.images)
        return [image.index for images in shown for image in images]
    slices = manifest.resliced[moved.images[0].stack].slices
    if moved.box and moved.slice is not None:
        return [slices[moved.slice]]
    return list(slices) if moved.problem and moved.problem.reason != "outside" else []


def _slices_without_boxes(rows: Sequence[MovedBox], manifest: Converted) -> list[int]:
    """Return the slices of each listed resliced stack, unless a box may reach into them."""
    listed = {row.images[0].stack for row in rows if row.images}
    boxed = {r.images[0].stack for r in rows if r.box and not r.box.is_point}
    stacks = sorted((listed - boxed) & manifest.resliced.keys())
    return [place for stack in stacks for place in manifest.resliced[stack].slices]
