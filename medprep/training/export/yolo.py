"""YOLO: a text file of boxes or polygons for each image, and a YAML file for each fold."""

import json
from collections.abc import Iterable, Iterator

from medprep.store.writer import Writer
from medprep.training.export.exporter import ALL, TEST, Entry, EntryOutcome
from medprep.training.export.outlines import mask_objects, outline
from medprep.training.export.pictures import PictureExporter


class Yolo(PictureExporter):
    folders = ("images", "labels")

    def files(self, group: list[Entry]) -> list[str]:
        return [group[0].file, f"labels/{group[0].name}.txt"]

    def write(self, group: list[Entry], writer: Writer) -> list[EntryOutcome]:
        (entry,) = group
        (index,) = entry.samples
        size = self.samples.size(index)[::-1]
        lines = [
            " ".join([str(number), *(f"{v / size[n % 2]:.7f}" for n, v in enumerate(values))])
            for number, values in self._objects(index)
        ]
        self.write_picture(entry, writer)
        writer.write(self.files(group)[1], _text(lines))
        return [EntryOutcome()]

    def indexes(self) -> list[str]:
        lists = [f"{split}.txt" for split in self.splits()]
        return [*lists, *(f"{fold}.yaml" for fold in self.folds or [ALL])]

    def write_indexes(self, exported: list[Entry], writer: Writer) -> None:
        splits = self.splits()
        for split, parts in splits.items():
            # With `./`, Ultralytics takes a path as relative to the list.
            writer.write(f"{split}.txt", _text(f"./{e.file}" for e in exported if e.part in parts))
        # JSON's quoting is YAML's too, and keeps a class named `no` or `1` a text.
        quoted = (json.dumps(name, ensure_ascii=False) for name in self.classes)
        names = ["names:", *(f"  {number}: {name}" for number, name in enumerate(quoted))]
        test = [f"test: {TEST}.txt"] if TEST in splits else []
        for fold in self.folds or [ALL]:
            train, val = (f"{fold}_train", f"{fold}_val") if self.folds else (ALL, ALL)
            lines = [f"train: {train}.txt", f"val: {val}.txt", *test, *names]
            writer.write(f"{fold}.yaml", _text(lines))

    def _objects(self, index: int) -> Iterator[tuple[int, list[float]]]:
        """Yield each object's class, and its numbers in pixels as x and y in turn."""
        if self.samples.masks:
            for found in mask_objects(self.samples, index):
                yield found.class_number, outline(found).ravel().tolist()
            return
        for number, left, top, right, bottom in self.corners(index):
            yield number, [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
