"""Which files a table gives, in a layout."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from medprep.errors import UsageError
from medprep.labels.masks.names import file_names
from medprep.labels.masks.render import Failure, Made, Work
from medprep.labels.masks.targets import Target
from medprep.labels.readers.run_table import Cell, RleTable

LAYOUTS = ("binary", "labels", "channels", "instances")
_MOST_LABELS = 65_535


@dataclass(slots=True)
class MaskFile:
    target: Target
    name: str
    """Its path under `masks/`."""
    classes: list[str]
    cells: list[list[Cell]]
    """For each class."""
    made: Made | None = None

    def work(self) -> Work:
        assert self.target.size
        texts = [[cell.text for cell in cells] for cells in self.cells]
        return Work(self.name, self.target.size, self.target.placement, texts)


def plan_files(table: RleTable, targets: list[Target], layout: str, format: str) -> list[MaskFile]:
    """A file that cannot be made is listed too, with its failure."""
    if layout == "channels" and format == "png" and len(table.classes) > 3:
        raise UsageError(
            f"A PNG has three channels, and {table.path} has {len(table.classes)} classes. "
            "Give --format npy or h5, or another --layout."
        )
    folders = {name: safe and f"{safe}/" for name, safe in file_names(table.classes).items()}
    files = []
    for target in targets:
        for classes, cells in _split(table, target, layout):
            folder = "" if layout in ("labels", "channels") else folders.get(classes[0], "")
            file = MaskFile(target, f"{folder}{target.name}.{format}", classes, cells)
            if failure := _known_failure(file):
                file.made = Made(failure=failure)
            files.append(file)
    return files


def label_values(classes: list[str]) -> tuple[int, ...]:
    """Classes that are numbers keep them, whichever others a table has. Others count from 1."""
    if all(re.fullmatch("[1-9][0-9]{0,4}", c) and int(c) <= _MOST_LABELS for c in classes):
        return tuple(map(int, classes))
    if len(classes) > _MOST_LABELS:
        raise UsageError(f"--layout labels holds {_MOST_LABELS:,} classes. Check --class-column.")
    return tuple(range(1, len(classes) + 1))


def _split(
    table: RleTable, target: Target, layout: str
) -> Iterator[tuple[list[str], list[list[Cell]]]]:
    by_class: dict[str, list[Cell]] = {name: [] for name in table.classes}
    for cell in target.image.cells:
        by_class.setdefault(cell.class_name, []).append(cell)
    if layout in ("labels", "channels"):
        yield list(by_class), list(by_class.values())
        return
    for name, cells in by_class.items():
        if cells or not table.is_coco:  # nearly all of COCO's pairs of image and class are empty
            yield [name], [cells]


def _known_failure(file: MaskFile) -> Failure | None:
    if problem := file.target.problem:
        return Failure(problem.reason, problem.message)
    for place, cells in enumerate(file.cells):
        for number, cell in enumerate(cells):
            if cell.problem:
                return Failure(cell.problem.reason, cell.problem.message, (place, number))
    return None
