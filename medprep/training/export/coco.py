"""COCO: a JSON file of images and annotations for each side of each fold."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Any

import numpy as np

from medprep.labels import pack_coco_counts
from medprep.store.writer import Writer
from medprep.training.export.exporter import Entry, EntryOutcome
from medprep.training.export.outlines import MaskObject, mask_objects
from medprep.training.export.pictures import PictureExporter

Fields = dict[str, Any]


class Coco(PictureExporter):
    folders = ("images",)

    def write(self, group: list[Entry], writer: Writer) -> list[EntryOutcome]:
        (entry,) = group
        found = list(self._objects(entry.samples[0]))
        self.write_picture(entry, writer)
        return [EntryOutcome(annotations=json.dumps(found, separators=(",", ":")) if found else "")]

    def indexes(self) -> list[str]:
        return [f"{split}.json" for split in self.splits()]

    def write_indexes(self, exported: list[Entry], writer: Writer) -> None:
        categories = [{"id": n, "name": name} for n, name in enumerate(self.classes, 1)]
        for split, parts in self.splits().items():
            # An image has one id in all files, so that the folds' predictions can be pooled.
            chosen = {n: entry for n, entry in enumerate(exported, 1) if entry.part in parts}
            with writer.building(f"{split}.json") as path, path.open("w", newline="") as file:
                file.write(f'{{"info": {{"description": "{split}"}}, "licenses": []')
                _write_list(file, "categories", categories)
                _write_list(file, "images", map(self._image, chosen, chosen.values()))
                _write_list(file, "annotations", _annotations(chosen))
                file.write("}\n")

    def _image(self, number: int, entry: Entry) -> Fields:
        height, width = self.samples.size(entry.samples[0])
        return {"id": number, "file_name": entry.file, "height": height, "width": width}

    def _objects(self, index: int) -> Iterator[Fields]:
        if self.samples.masks:
            size = self.samples.size(index)
            for found in mask_objects(self.samples, index):
                yield {
                    "category_id": found.class_number + 1,
                    "bbox": [found.left, found.top, *found.pixels.shape[::-1]],
                    "area": int(np.count_nonzero(found.pixels)),
                    "segmentation": {"size": size, "counts": _counts(found, *size)},
                }
            return
        for number, left, top, right, bottom in self.corners(index):
            box = [round(value, 4) for value in (left, top, right - left, bottom - top)]
            yield {"category_id": number + 1, "bbox": box, "area": round(box[2] * box[3], 4)}


def _annotations(images: dict[int, Entry]) -> Iterator[Fields]:
    numbers = count(1)
    for image, entry in images.items():
        for found in json.loads(entry.annotations or "[]"):
            yield {"id": next(numbers), "image_id": image, "iscrowd": 0, **found}


def _write_list(file: IO[str], key: str, items: Iterable[Fields]) -> None:
    """Write one more member of an open object, an item at a time."""
    file.write(f',\n"{key}": [')
    file.writelines(f"{',' if n else ''}\n{json.dumps(item)}" for n, item in enumerate(items))
    file.write("]")


def _counts(found: MaskObject, height: int, width: int) -> str:
    """Return an object as compressed runs, which unlike polygons hold its very pixels."""
    columns, rows = np.nonzero(found.pixels.T)
    numbers = (columns + found.left) * height + rows + found.top
    gaps = np.flatnonzero(np.diff(numbers) > 1)
    starts, ends = numbers[np.append(0, gaps + 1)], numbers[np.append(gaps, -1)] + 1
    counts = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=height * width)
    return pack_coco_counts(np.trim_zeros(counts, "b").tolist())
