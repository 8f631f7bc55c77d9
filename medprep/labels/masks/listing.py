"""`masks.csv` and the summary: a row for each image and class."""

from collections.abc import Iterator
from dataclasses import dataclass

from medprep.imaging.placement import CROP_COLUMNS, MAPPING_COLUMNS
from medprep.labels.mask_table import COLUMNS
from medprep.labels.masks.plan import MaskFile
from medprep.labels.masks.render import Extent, Failure, Style
from medprep.labels.masks.targets import Target
from medprep.store.cells import path_cell, text_cell
from medprep.summary import Tally
from medprep.tables.converted import status_for

_MOVED_COLUMNS = ("source_height", "source_width", *MAPPING_COLUMNS, *CROP_COLUMNS)
LAYOUT_COLUMNS = {"labels": "value", "channels": "channel", "instances": "instances"}
_NO_BOX = (None,) * 4
_NOTES = {
    "unordered-runs": "its runs overlap or are out of order, and were joined",
    "maybe-cut": "a cell is as long as Excel allows, so its end may be lost",
    "overlap": "{lost:,} pixels were lost to overlap",
    "vanished": "none of its pixels is left in the file",
}


@dataclass(frozen=True)
class Listing:
    files: list[MaskFile]
    style: Style
    folder: str
    """The masks', from the table's."""
    doubts: list[str]
    row_word: str
    has_sources: bool
    is_moved: bool

    @property
    def columns(self) -> list[str]:
        numbering = LAYOUT_COLUMNS.get(self.style.layout)
        return [
            *COLUMNS,
            *([numbering] if numbering else ()),
            *(("source", "frame") if self.has_sources else ()),
            *(_MOVED_COLUMNS if self.is_moved else ()),
        ]

    def rows(self, tally: Tally) -> Iterator[list[object]]:
        """The cells of each row, which is counted in `tally` on the way."""
        dialect, is_numbered = self.style.dialect.code, self.style.layout in LAYOUT_COLUMNS
        for file in self.files:
            target, made = file.target, file.made
            assert made
            size = target.placement[:2] if target.placement else target.size or (None, None)
            origin = self._origin(target)
            for place, class_name in enumerate(file.classes):
                name = f"{target.id} {class_name}".strip()
                if made.failure:
                    extent = None
                    outcome = self._failed(file, made.failure, name, tally)
                else:
                    extent = made.extents[place]
                    outcome = self._written(file, extent, name, tally)
                row = [text_cell(target.id), text_cell(class_name), *outcome, *size]
                if extent:
                    row += (extent.pixels, *(extent.box or _NO_BOX), dialect)
                else:
                    row += (0 if outcome[1] == "empty" else None, *_NO_BOX, dialect)
                if is_numbered:
                    row.append(self._number(place, extent))
                yield row + origin

    def _failed(self, file: MaskFile, failure: Failure, name: str, tally: Tally) -> list[object]:
        cells = [cell for cells in file.cells for cell in cells]
        if failure.cell:
            cells = [file.cells[failure.cell[0]][failure.cell[1]]]
        where = (
            f"{self.row_word} {cells[0].line}: " if cells and "line " not in failure.message else ""
        )
        status, message = status_for(failure.reason), where + failure.message
        tally.count(name, status, failure.reason, message)
        return [status, failure.reason, message, "", ""]

    def _written(self, file: MaskFile, extent: Extent, name: str, tally: Tally) -> list[object]:
        tally.count(name, "ok")
        messages = [_NOTES[note].format(lost=extent.lost) for note in extent.notes]
        for note, message in zip(extent.notes, messages, strict=True):
            tally.note(name, note, message)
        doubts = self.doubts if extent.pixels else ()
        for doubt in doubts:
            tally.note(name, doubt)
        notes = ";".join((*doubts, *extent.notes))
        return ["ok", "", "; ".join(messages), notes, path_cell(f"{self.folder}/{file.name}")]

    def _number(self, place: int, extent: Extent | None) -> int | None:
        if self.style.layout == "labels":
            return self.style.values[place] if place < len(self.style.values) else None
        if self.style.layout == "channels":
            return place
        return extent.instances if extent else None

    def _origin(self, target: Target) -> list[object]:
        cells: list[object] = [path_cell(target.source), target.frame] if self.has_sources else []
        if target.placement and target.size:
            cells += (*target.size, *target.placement[2:6], *(target.placement.crop or _NO_BOX))
        elif self.is_moved:
            cells += [None] * len(_MOVED_COLUMNS)
        return cells
