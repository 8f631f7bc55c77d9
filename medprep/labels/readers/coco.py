"""COCO JSON: a data set's annotations, or a list of results."""

import codecs
import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from medprep.errors import InputError, UsageError
from medprep.labels.readers.run_table import Annotated, Cell, RleTable, natural_order
from medprep.tables import text

_DAMAGE = (OSError, EOFError, ValueError, RecursionError, zlib.error, zipfile.BadZipFile)


def is_json(path: Path) -> bool:
    if ".json" in map(str.lower, path.suffixes[-2:]):
        return True
    with suppress(*_DAMAGE), text.open_bytes(path) as file:
        head = b"".join(file.read(200).removeprefix(codecs.BOM_UTF8).split())
        return head.startswith((b'{"', b'[{"'))
    return False


def read_coco(path: Path) -> RleTable:
    """Ids are `image_id`s, and classes `category_id`s."""
    try:
        with text.open_lines(path, text.find_encoding(path)) as lines:
            content = json.loads("".join(lines))
    except _DAMAGE as error:
        raise UsageError(f"Cannot read {path} as JSON: {error}. Export it again.") from error
    try:
        images = _gather(content if isinstance(content, dict) else {"annotations": content})
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is not in COCO's form ({type(error).__name__}: {error}). "
            "It needs annotations with `image_id` and `segmentation`."
        ) from error
    classes = sorted({c.class_name for image in images for c in image.cells}, key=natural_order)
    if not classes:
        raise UsageError(f"{path} has no annotations. Give the file that holds the masks.")
    return RleTable(path, [], images, classes, is_coco=True)


def _gather(content: dict[str, Any]) -> list[Annotated]:
    images: dict[str, Annotated] = {}
    for entry in content.get("images", ()):
        image_id = _text(entry["id"])
        image = images[image_id] = Annotated(image_id, file_name=_text(entry.get("file_name", "")))
        if "height" in entry:
            _state_size(image, [entry["height"], entry["width"]], "its entry in `images`")
    for number, annotation in enumerate(content["annotations"], 1):
        image_id = _text(annotation["image_id"])
        image = images.setdefault(image_id, Annotated(image_id))
        class_name = _text(annotation.get("category_id", 1))
        segmentation = annotation.get("segmentation")
        if isinstance(segmentation, dict) and "counts" in segmentation:
            _state_size(image, segmentation.get("size"), f"annotation {number}")
            image.cells.append(Cell(number, class_name, _text(segmentation["counts"])))
        else:
            message = "it has polygons or no mask, and not runs; convert it with pycocotools"
            image.cells.append(Cell(number, class_name, "", InputError("unsupported", message)))
    for image in images.values():
        if not image.id:
            image.problem = InputError("no-id", "an `image_id` is blank; fill it in")
    return list(images.values())


def _text(value: object) -> str:
    """JSON can spell half of a surrogate pair, which no table or file name can hold."""
    return str(value).encode(errors="backslashreplace").decode()


def _state_size(image: Annotated, size: object, where: str) -> None:
    match size:
        case [int(height), int(width)]:
            image.state_size((height, width), where)
        case _:
            image.problem = InputError("bad-size", f"{where} needs a height and width in pixels")
