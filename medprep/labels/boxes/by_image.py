"""A table's boxes and points by converted image, for `Dataset`, `export` and `preview`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medprep.codes import LABEL_CODES
from medprep.converted import Converted
from medprep.errors import InputError
from medprep.labels.annotation import natural_order
from medprep.labels.box_rows.mover import BoxMover, MovedBox
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.store.destination import Location
from medprep.tables.box_table import read_boxes

log = logging.getLogger(__name__)


class LabelledBox(NamedTuple):
    """In the converted image's pixels. A point has no extent."""

    class_name: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class ImageBoxes:
    """Images are known by their places in the manifest. One that no row names is in neither."""

    by_image: dict[int, list[LabelledBox]]
    """Empty for an image that is listed without a finding, or whose boxes were cropped away."""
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
    by_image: dict[int, list[LabelledBox]] = {}
    failed: dict[int, InputError] = {}
    lost: list[InputError] = []
    all_moved = mover.move_all()
    for row, moved in enumerate(all_moved):
        if moved.problem and moved.problem.reason != "outside":
            if required or moved.problem.reason != "no-image":
                lost.append(moved.problem)
            if LABEL_CODES.status(moved.problem.reason) == "failed":
                doubtful = _places_of(moved, manifest) or mover.join.places(row, any_frame=True)
                failed |= dict.fromkeys(doubtful, moved.problem)
            continue
        found = [LabelledBox(boxes.classes[row], *moved.corners)] if moved.corners else []
        for place in _places_of(moved, manifest):
            by_image.setdefault(place, []).extend(found)
    by_image = {place: [] for place in _slices_without_boxes(all_moved, manifest)} | by_image
    if lost:
        counts = f"{len(lost):,} of {len(boxes.table):,}"
        log.warning("%s: %s rows are unusable or have no image. First: %s.", table, counts, lost[0])
    names = {name for name, box in zip(boxes.classes, boxes.corners, strict=True) if box}
    return ImageBoxes(
        {place: found for place, found in by_image.items() if place not in failed},
        failed,
        sorted(names, key=natural_order) or [""],
    )


def _places_of(moved: MovedBox, manifest: Converted) -> list[int]:
    """Return the places of the images that a moved box is on."""
    if not (moved.images and moved.images[0].is_resliced):
        shown = (manifest.showing(image.source, image.frame) for image in moved.images)
        return [image.index for images in shown for image in images]
    slices = manifest.resliced[moved.images[0].stack].slices
    if moved.corners and moved.slice is not None:
        return [slices[moved.slice]]
    return list(slices) if moved.problem and moved.problem.reason != "outside" else []


def _slices_without_boxes(rows: Sequence[MovedBox], manifest: Converted) -> list[int]:
    """Return the slices of each listed resliced stack, unless a box may reach into them."""
    listed = {row.images[0].stack for row in rows if row.images}
    boxed = {r.images[0].stack for r in rows if r.corners and r.corners[:2] != r.corners[2:]}
    stacks = sorted((listed - boxed) & manifest.resliced.keys())
    return [place for stack in stacks for place in manifest.resliced[stack].slices]
