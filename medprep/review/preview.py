"""`medprep preview`: a contact sheet, on which a wrong window or a transposed mask shows."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from medprep.codes import IMAGE_CODES, LABEL_CODES
from medprep.conversion import convert
from medprep.converted import Converted
from medprep.errors import UsageError
from medprep.formats import encode
from medprep.imaging.frame import Array
from medprep.labels import read_boxes
from medprep.privacy.guard import guard_output
from medprep.privacy.keys import read_key
from medprep.recipe_files import RecipeSource
from medprep.review.cards import Cards
from medprep.review.choosing import open_images
from medprep.review.drawing.contact_sheet import draw_sheet
from medprep.review.overlays import BoxLayer, MaskLayer
from medprep.settings import flag_of
from medprep.store.destination import Destination, Location
from medprep.summary import Progress, Summary, Tally

log = logging.getLogger(__name__)

_NAME = "preview.png"
_CODES = IMAGE_CODES._replace(reasons={**LABEL_CODES.reasons, **IMAGE_CODES.reasons})
_MOST_IMAGES, _SMALLEST_TILE, _LARGEST_TILE = 200, 64, 1024
_CANDIDATES, _CANDIDATES_TO_MARK = 3, 20  # files converted for each one shown; few have a mask
_IMAGES_A_VOLUME = 3


def preview(
    src: Location,
    recipe: RecipeSource = None,
    *,
    masks: Location | None = None,
    boxes: Location | None = None,
    id_column: str | Sequence[str] = (),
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
    """Write `preview.png`, a contact sheet, and return a summary of the images on it.

    Args:
        src: A manifest, or anything that `convert` takes, of which a sample is converted.
        recipe: For DICOM: a `Recipe`, or the name or file of one.
        masks: A `masks.csv`, whose masks are outlined.
        boxes: A table of boxes or points in source pixels, or a `boxes.csv`.
        id_column: The columns of `boxes` that name the images. By default they are found.
        count: How many images to show. A volume is added in three planes for every three.
        tile: The longer side of each picture, in pixels.
        key_file: The key to the pseudonyms, for converting or for a table of original ids.
        exclude: For DICOM: a list of what to leave out, as for `convert`.
        out: The folder to write to. By default the sheet goes beside `convert`'s outputs.
        jobs: How many workers convert the sample.
        dry_run: Whether to write nothing.
        progress: Called with the files done and the files known so far.
        **settings: For DICOM: settings of `Recipe`, which override `recipe`.

    >>> preview("sample_data/train_images", window=["brain", "bone"], count=2).outputs
    ['sample_data/train_images_preview.png']
    """
    _check_flags(count, tile, id_column, boxes)
    converting = {"recipe": recipe, "exclude": exclude, **settings}
    converting = {name: value for name, value in converting.items() if value is not None}
    is_manifest, tally = os.fspath(src).lower().endswith(".csv"), Tally(_CODES)
    if is_manifest and converting:
        raise UsageError(
            f"{flag_of(next(iter(converting)))} is for converting, and {src} lists finished "
            "images. To try it, preview the DICOM folder."
        )
    if not is_manifest and boxes and read_boxes(boxes).space == "converted":
        raise UsageError(
            f"The boxes of {boxes} were moved onto converted images. "
            "Preview their manifest, or give the table in source pixels."
        )
    beside_manifest = is_manifest and out is None
    destination = Destination.of_table(src) if beside_manifest else Destination.for_input(src, out)
    with ExitStack() as cleanup:
        if is_manifest:
            converted = open_images(src)
        else:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="medprep-preview-"))
            if dry_run and key_file and not os.path.exists(key_file):  # `convert` would make it
                key_file = os.path.join(folder, "key")
            converting["sample"] = count * (_CANDIDATES_TO_MARK if masks or boxes else _CANDIDATES)
            converting |= {"key_file": key_file, "jobs": jobs, "progress": progress}
            converted = _convert_sample(src, os.path.join(folder, "out"), converting, tally)
        if not converted.images:
            raise UsageError(f"{src} has no converted image. Its `message` column says why.")
        guard_output(destination, None, converted.column("source"), _NAME, "original names")
        pseudonyms = read_key(key_file) if key_file else None
        mask_layer = MaskLayer(masks, converted) if masks else None
        box_layer = (
            BoxLayer(boxes, converted, id_column, pseudonyms, is_manifest) if boxes else None
        )
        for table, layer in ((masks, mask_layer), (boxes, box_layer)):
            if layer and not layer.marked:
                log.warning("%s marks nothing on the %d images here.", table, len(converted.images))
        cards = Cards(converted, mask_layer, box_layer, tile, tally)
        sheet = _draw(cards, converted, count, "converted" if is_manifest else "sampled")
    summary = tally.summary()
    if not dry_run:
        with destination.publishing(_NAME) as scratch:
            scratch.write_bytes(encode(sheet, "png"))
        summary.outputs.append(destination.locate(_NAME))
    return summary


def _check_flags(count: int, tile: int, id_column: object, boxes: object) -> None:
    if not 1 <= count <= _MOST_IMAGES:
        raise UsageError(f"--count {count}: give 1 to {_MOST_IMAGES} images.")
    if not _SMALLEST_TILE <= tile <= _LARGEST_TILE:
        raise UsageError(f"--tile {tile}: give {_SMALLEST_TILE} to {_LARGEST_TILE} pixels.")
    if id_column and boxes is None:
        raise UsageError("--id-column names a column of the table of boxes. Give --boxes too.")


def _convert_sample(src: Location, out: str, arguments: dict[str, Any], tally: Tally) -> Converted:
    """Return the images of a sample of `src`, and count its failures in `tally`."""
    summary = convert(src, out=out, **{**arguments, "headers": False})
    if not summary.ok:
        first = summary.findings[0]
        raise UsageError(f"No sampled file of {src} converts. {first.example}: {first.message}.")
    converted = open_images(os.path.join(out, "manifest.csv"))
    for row in converted:
        if row.status == "failed":
            tally.count(row.source, "failed", row.reason, row["message"])
    return converted


def _draw(cards: Cards, converted: Converted, count: int, kind: str) -> Array:
    shown = cards.of_images(count)
    title = f"{len(shown)} of {len(converted.images):,} {kind} images"
    if converted.recipe.keeps_values:
        title += ", each stretched from p0.5 to p99.5 for this sheet"
    volumes = list(cards.of_volumes(max(1, count // _IMAGES_A_VOLUME)))
    return draw_sheet(title, cards.colours, [volumes, shown])
