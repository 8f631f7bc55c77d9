"""Tables of run-length-encoded masks, in whatever shape, as cells by image and class."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from medprep.errors import InputError, UsageError
from medprep.labels.runs.codec import Size, is_empty
from medprep.tables import Table, column_key, read_table
from medprep.tables.ids import find_id_column

log = logging.getLogger(__name__)

_RLE_NAMES = (
    *("EncodedPixels", "segmentation", "rle", "rle_mask", "mask_rle", "encoding", "annotation"),
    *("predicted", "prediction", "mask", "counts"),
)
_CLASS_NAMES = ("class", "class_id", "class_name", "category", "category_id")
_WEAK_CLASS_NAMES = ("label", "organ", "structure", "type")  # these may describe the image instead
_KEY_NAMES = ("ImageId_ClassId", "image_label", "id_class", "image_class", "id_label")
_HEIGHT_NAMES = ("height", "img_height", "image_height", "height_pixels", "rows", "h")
_WIDTH_NAMES = ("width", "img_width", "image_width", "width_pixels", "columns", "cols", "w")
_RUNS = re.compile(r"\s*[0-9]+( +[0-9]+)+\s*")
_SIZE = re.compile(r"\s*([0-9]{1,18})(?:[.,]0)?\s*x\s*([0-9]{1,18})(?:[.,]0)?\s*")
_EXTENSION_THEN_CLASS = re.compile(r"(.+\.(?:jpe?g|png|dcm|tiff?))_(.+)", re.IGNORECASE)


class Cell(NamedTuple):
    line: int
    class_name: str
    text: str
    problem: InputError | None = None


@dataclass(slots=True)
class Annotated:
    """An image, and all that the table says of it."""

    id: str
    frame: str = ""
    """As typed, where the table has a `frame` column."""
    file_name: str = ""
    """Where the table gives one beside the id."""
    size: Size | None = None
    problem: InputError | None = None
    cells: list[Cell] = field(default_factory=list)

    def state_size(self, size: Size, where: str) -> None:
        if self.size not in (None, size):
            self.problem = InputError(
                "bad-size", f"{where} gives the image a second size; keep one"
            )
        self.size = size

    def read_size(self, height: str, width: str, where: str) -> None:
        if found := _SIZE.fullmatch(f"{height}x{width}"):
            self.state_size((int(found[1]), int(found[2])), where)
        elif not (is_empty(height) and is_empty(width)):
            self.problem = InputError("bad-size", f"{where}: give its size in whole pixels")


@dataclass(frozen=True)
class RleTable:
    path: Path
    columns: list[str]
    images: list[Annotated]
    classes: list[str]
    """`[""]` for a table without classes."""
    is_coco: bool = False

    @property
    def row_word(self) -> str:
        return "annotation" if self.is_coco else "line"


def read_rle_table(
    path: Path,
    id_column: str | None = None,
    class_column: str | None = None,
    rle_columns: Sequence[str] = (),
) -> RleTable:
    table = read_table(path)
    rles = [table.require(name, "--rle-column") for name in rle_columns] or _find_rles(table)
    classes = table.require(class_column, "--class-column") if class_column else None
    ids = table.require(id_column, "--id-column") if id_column else find_id_column(table, rles)
    if classes is None and len(rles) == 1:
        classes = _find_classes(table, ids, rles[0])
    elif classes is not None and len(rles) > 1:
        raise UsageError(f"{path} has a column of runs for each class: leave out --class-column.")
    names = [table.columns[column].strip() if len(rles) > 1 else "" for column in rles]
    height, width = table.find(*_HEIGHT_NAMES), table.find(*_WIDTH_NAMES)
    if table.find("x", "x_min", "left") is not None and table.find("width") == width:
        height = width = None  # they are a box's
    frame = table.find("frame")

    images: dict[tuple[str, str], Annotated] = {}
    seen_classes = {name: name for name in names if name}
    for line, row in zip(table.lines, table.rows, strict=True):
        image_id, class_name = row[ids].strip(), "" if classes is None else row[classes].strip()
        if classes == ids:
            image_id, class_name = _split_key(image_id)
        key = image_id, "" if frame is None else row[frame].strip()
        image = images.get(key) or images.setdefault(key, Annotated(*key))
        if not image_id:
            image.problem = InputError("no-id", f"line {line} has no id; fill it in")
        if height is not None and width is not None:
            image.read_size(row[height], row[width], f"line {line}")
        for column, name in zip(rles, names, strict=True):
            text, problem = row[column].strip(), None
            if name := name or class_name:
                name = seen_classes.setdefault(name, name)
            elif classes is not None:
                if is_empty(text):  # the row only says that the image exists
                    continue
                problem = InputError("no-class", "it has runs and no class; fill that in")
            image.cells.append(Cell(line, name, "" if is_empty(text) else text, problem))
    if not images:
        raise UsageError(f"{path} has a header and no rows. Give a table with a row for each mask.")
    order = names if len(rles) > 1 else sorted(seen_classes, key=natural_order) or [""]
    _warn_of_lookalikes(path, order)
    return RleTable(path, table.columns, list(images.values()), order)


def natural_order(name: str) -> list[str]:
    """A key by which `2` sorts before `10`."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name]


def _warn_of_lookalikes(path: Path, classes: list[str]) -> None:
    firsts: dict[str, str] = {}
    for name in classes:
        first = firsts.setdefault(column_key(normalize("NFKC", name)).rstrip("."), name)
        if first != name:
            log.warning("%s: '%s' and '%s' are two classes. Is one mistyped?", path, first, name)


def _find_rles(table: Table) -> list[int]:
    """The columns that hold runs. Several are a class each."""
    named = table.find(*_RLE_NAMES)
    holding, empty = [], []
    for column in range(len(table.columns)):
        cells = [cell for cell in table.column(column) if not is_empty(cell)]
        if not cells:
            empty.append(column)
        elif _hold_runs(cells[:200]):
            holding.append(column)
        if column == named and column in holding:
            break
    if named is not None and (named in holding or not holding):
        return [named]
    if len(holding) == 1 and table.find(*_CLASS_NAMES) is not None:
        empty = []
    # A class that no image has is a blank column among the others.
    empty = [c for c in empty if c > 0 and table.columns[c].strip()] if table.has_header else []
    if not holding and len(table.columns) == 2 and all(map(is_empty, table.column(1))):
        return [1]
    if not holding:
        raise UsageError(
            f"{table.path} has no column of runs. Give --rle-column. {table.listing()}"
        )
    found = sorted(holding + empty) if len(holding) > 1 else holding
    listed = ", ".join(f"'{table.columns[column].strip()}'" for column in found)
    log.info("%s: found runs in %s. --rle-column names others.", table.path, listed)
    return found


def _hold_runs(cells: list[str]) -> bool:
    return sum(bool(_RUNS.fullmatch(cell[:200])) for cell in cells) * 2 >= len(cells)


def _find_classes(table: Table, ids: int, rle: int) -> int | None:
    """The column of classes, which is that of the ids where they are `id_class` keys."""
    if (named := table.find(*_CLASS_NAMES)) not in (None, ids, rle):
        return named
    keys = table.column(ids)
    is_key = column_key(table.columns[ids]) in map(column_key, _KEY_NAMES)
    if is_key or (keys and all(map(_EXTENSION_THEN_CLASS.fullmatch, map(str.strip, keys)))):
        return ids
    found = table.find(*_WEAK_CLASS_NAMES)
    if found is None and len(table.columns) == 3:
        found = next(column for column in range(3) if column not in (ids, rle))
    if found is None or found in (ids, rle, table.find("frame")):
        return None
    values = table.column(found)
    differs_in_an_image = len(set(zip(keys, values, strict=True))) > len(set(keys))
    if differs_in_an_image and len(set(values)) < len(values):
        name = table.columns[found].strip()
        log.info("%s: took '%s' for the classes. --class-column names another.", table.path, name)
        return found
    return None


def _split_key(key: str) -> tuple[str, str]:
    if found := _EXTENSION_THEN_CLASS.fullmatch(key):
        return found[1], found[2]
    image_id, _, class_name = key.rpartition("_")
    return (image_id, class_name) if image_id else (key, "")
