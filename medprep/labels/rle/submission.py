"""The rows of a submission, as each dialect lays them out."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from medprep.labels.rle.encode import Encoded
from medprep.labels.runs.codec import write_runs
from medprep.labels.runs.dialects import Dialect
from medprep.store.cells import text_cell, write_csv

Masks = dict[str, Encoded]
"""By id."""


def write_submission(path: Path, masks: Masks, classes: list[str], dialect: Dialect) -> None:
    """An image without a cell for one of the `classes` has none of that class."""
    if dialect.is_coco:
        path.write_text(json.dumps(list(_coco_results(masks, dialect))) + "\n", encoding="utf-8")
    elif dialect.name == "chexmask":
        wide = (
            [text_cell(image_id), *(cells.get(c, [dialect.empty])[0] for c in classes), *size]
            for image_id, (size, cells) in masks.items()
        )
        write_csv(path, ["id", *(name or "rle" for name in classes), "Height", "Width"], wide)
    else:
        first, *_, last = dialect.columns
        has_column = classes != [""] and dialect.name != "severstal"
        columns = [first, "class", last] if has_column else [first, last]
        write_csv(path, columns, _long_rows(masks, dialect, has_column))


def add_absent_labels(masks: Masks, classes: list[str], dialect: Dialect) -> None:
    """A label that other images have is an empty mask in an image without it."""
    for image_id, (size, cells) in masks.items():
        empty = write_runs(np.zeros(size, bool), dialect) if dialect.is_coco else dialect.empty
        masks[image_id] = Encoded(size, {name: cells.get(name, [empty]) for name in classes})


def _long_rows(masks: Masks, dialect: Dialect, has_column: bool) -> Iterator[list[str]]:
    for image_id, (_, cells) in masks.items():
        for class_name, texts in cells.items():
            key = [image_id, class_name]
            key = key if has_column else ["_".join(filter(None, key))]
            yield from ([*map(text_cell, key), text] for text in texts)


def _coco_results(masks: Masks, dialect: Dialect) -> Iterator[dict[str, object]]:
    for image_id, (size, cells) in masks.items():
        for class_name, texts in cells.items():
            for text in texts:
                counts = text if dialect.name == "coco" else json.loads(text)
                yield {
                    "image_id": _as_number(image_id),
                    "category_id": _as_number(class_name or "1"),
                    "segmentation": {"size": size, "counts": counts},
                    "score": 1.0,
                }


def _as_number(text: str) -> int | str:
    """COCO's ids are numbers. `007` is not one."""
    return int(text) if text.isdecimal() and str(int(text)) == text else text
