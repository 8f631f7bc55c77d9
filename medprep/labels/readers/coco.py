"""COCO JSON with runs or polygons: a data set's annotations, or a list of results."""

import codecs
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from medprep.errors import InputError, UsageError
from medprep.labels.annotation import Annotation, ImageReference, Labels, clean_name
from medprep.labels.readers.file import LabelFile
from medprep.labels.shapes.canvas import Shape
from medprep.labels.shapes.flat import Parts, Polygon, RunText
from medprep.lists import natural_order
from medprep.tables import Table, text

NAME = "COCO"
_DAMAGE = (OSError, EOFError, ValueError, RecursionError, zlib.error, zipfile.BadZipFile)


def matches(file: LabelFile) -> bool:
    if ".json" in map(str.lower, file.path.suffixes[-2:]):
        return True
    with suppress(*_DAMAGE), text.open_bytes(file.path) as stream:
        head = b"".join(stream.read(200).removeprefix(codecs.BOM_UTF8).split())
        return head.startswith((b'{"', b'[{"'))
    return False


def read(file: LabelFile) -> Labels:
    """Return the annotations. Ids are `image_id`s, and classes are `category_id`s."""
    try:
        content = json.loads(text.read_text(file.path))
    except _DAMAGE as error:
        raise UsageError(f"Cannot read {file.path} as JSON: {error}. Export it again.") from error
    content = content if isinstance(content, dict) else {"annotations": content}
    try:
        images, file_names = _images(content)
        annotations = list(_annotations(content, images))
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file.path} is not in COCO's form ({type(error).__name__}: {error}). "
            "It needs annotations with `image_id` and `segmentation`."
        ) from error
    if not annotations:
        raise UsageError(f"{file.path} has no annotations. Give the file that holds the masks.")
    for row, image in enumerate(images.values()):
        image.row = row
        if not image.id:
            image.problem = InputError("no-id", "an `image_id` is blank; fill it in")
    classes = sorted({annotation.class_name for annotation in annotations}, key=natural_order)
    ids = Table.of(file.path, {"id": [file_names.get(name) or name for name in images]})
    return Labels(annotations, [*images.values()], classes, ids=ids, is_coco=True)


def _images(content: dict[str, Any]) -> tuple[dict[str, ImageReference], dict[str, str]]:
    """Return the listed images and their file names, both by id."""
    images, file_names = {}, {}
    for entry in content.get("images", ()):
        image = images[_text(entry["id"])] = ImageReference(_text(entry["id"]))
        file_names[image.id] = _text(entry.get("file_name", ""))
        if "height" in entry:
            _state_size(image, [entry["height"], entry["width"]], "its entry in `images`")
    return images, file_names


def _annotations(
    content: dict[str, Any], images: dict[str, ImageReference]
) -> Iterator[Annotation]:
    """Yield each annotation, and add to `images` those that only annotations name."""
    names = {_text(c["id"]): _text(c.get("name", "")) for c in content.get("categories") or ()}
    for number, entry in enumerate(content["annotations"], 1):
        image_id = _text(entry["image_id"])
        category = clean_name(_text(entry.get("category_id", 1)))
        image = images.setdefault(image_id, ImageReference(image_id))
        annotation = Annotation(image, category, None, None, names.get(category, ""), number)
        try:
            annotation.shape = _shape(entry.get("segmentation"), image, f"annotation {number}")
        except InputError as error:
            annotation.problem = error
        yield annotation


def _shape(segmentation: object, image: ImageReference, where: str) -> Shape:
    match segmentation:
        case {"counts": counts}:
            _state_size(image, segmentation.get("size"), where)  # type: ignore[attr-defined]
            return RunText(
                str(list(map(_whole, counts))) if isinstance(counts, list) else _text(counts)
            )
        case [int() | float(), *_]:  # one polygon without its outer list
            return _shape([segmentation], image, where)
        case [_, *_] if isinstance(segmentation, list):
            parts = [_part(part, image, where) for part in segmentation]
            return parts[0] if len(parts) == 1 else Parts(parts)
    raise InputError("unsupported", "it has no segmentation; use `medprep boxes` for boxes")


def _part(part: object, image: ImageReference, where: str) -> Shape:
    if isinstance(part, dict):
        return _shape(part, image, where)
    is_numbers = isinstance(part, list) and all(isinstance(n, int | float) for n in part)
    if not (isinstance(part, list) and is_numbers and part and len(part) % 2 == 0):
        raise InputError("bad-polygon", "a polygon is not x and y in turn; export it again")
    return Polygon([float(min(max(number, -1e18), 1e18)) for number in part])


def _whole(value: object) -> object:
    """Return `4` for `4.0`, as pandas and JavaScript write it."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: object) -> str:
    """Return a value as text, escaping half a surrogate pair, which no file name can hold."""
    return str(_whole(value)).encode(errors="backslashreplace").decode()


def _state_size(image: ImageReference, size: object, where: str) -> None:
    match list(map(_whole, size)) if isinstance(size, list) else None:
        case [int(height), int(width)]:
            image.state_size((height, width), where)
        case _:
            image.problem = InputError("bad-size", f"{where} needs a height and width in pixels")
