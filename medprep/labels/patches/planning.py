"""Says, for each row of a table, where its patch lies and which slices it is cut from."""

import math
from collections import Counter
from typing import NamedTuple

from medprep.conversion import StoredFrame, saved_recipe
from medprep.errors import InputError
from medprep.file_formats import FORMATS
from medprep.imaging.placement import Placement
from medprep.labels.box_rows.mover import BoxMover, MovedBox
from medprep.labels.patches.cutting import Patch
from medprep.labels.slices import Slices
from medprep.tables import ManifestRow
from medprep.tables.box_table import Corners

FOLDER = "patches"
_NUDGE = 1e-4  # settles a centre that falls on an edge, whatever digits its table had


class Settings(NamedTuple):
    size: tuple[int, int]
    extent: float | None  # millimetres along the longer side
    neighbours: tuple[int, ...]
    format: str


def plan_patches(
    mover: BoxMover, settings: Settings, image_format: str
) -> tuple[list[MovedBox], dict[int, Patch]]:
    """Return what becomes of each row, and the patches by row. Any other row has a problem."""
    variants = saved_recipe(mover.manifest.destination).variants
    moved, patches, counts = mover.move_all(), {}, Counter[str]()
    stacks = [row.images[0].stack if row.images else "" for row in moved]
    for row in sorted(range(len(moved)), key=stacks.__getitem__):
        box = moved[row]
        if box.problem:
            continue
        try:
            if box.corners is None:
                raise InputError("no-box", "it has no coordinates")
            if box.slice is None:
                raise InputError("ambiguous", "its file has several frames; add a `frame` column")
            image = box.images[0]
            placement = _place(box.corners, image, settings)
            frames = _neighbours(mover.slices, image, box.slice, settings, image_format)
        except InputError as error:
            moved[row] = box._replace(problem=error.with_traceback(None))
            continue
        # Numbered within its image, so that rows added elsewhere rename nothing.
        name = f"{FOLDER}/{image.name}_{counts[image.name]}.{FORMATS[settings.format].extension}"
        counts[image.name] += 1
        keeps_values = variants[int(image.get("when") or 0)].keeps_values
        patches[row] = Patch(name, frames, placement, keeps_values and image["Modality"] == "CT")
    return moved, patches


def _place(box: Corners, image: ManifestRow, settings: Settings) -> Placement:
    """Return the placement that brings the middle of a box to the middle of a patch."""
    height, width = settings.size
    y, x = (box.y_min + box.y_max) / 2, (box.x_min + box.x_max) / 2
    if settings.extent is None:  # cut at whole pixels, so that none is interpolated
        top, left = (math.floor(edge + 0.5 + _NUDGE) for edge in (y - height / 2, x - width / 2))
        return Placement(height, width, 1, 1, -top, -left)
    if not (image["spacing_y"] and image["spacing_x"]):
        raise InputError("no-spacing", "its pixel size is unknown; leave out --extent")
    per_millimetre = max(height, width) / settings.extent
    scale_y, scale_x = (float(image[name]) * per_millimetre for name in ("spacing_y", "spacing_x"))
    return Placement(
        height, width, scale_y, scale_x, height / 2 - y * scale_y, width / 2 - x * scale_x
    )


def _neighbours(
    slices: Slices, image: ManifestRow, index: int, settings: Settings, format: str
) -> tuple[StoredFrame, ...]:
    """Return a frame for each neighbour. Beyond a stack's ends, its last slice is repeated."""
    stack, last, frames = image.stack, slices.last(image.stack), []
    for offset in settings.neighbours:
        place = min(max(index + offset, 0), last) if offset else index
        row = slices.image(stack, place)
        if row is None or not row.path(format):
            raise InputError("incomplete", f"slice {place} of its stack has no {format} file")
        frames.append(StoredFrame(row.path(format), stack, place, bool(row.get("colour"))))
    return tuple(frames)
