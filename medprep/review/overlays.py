"""The masks and boxes that belong on each converted image."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from medprep.errors import InputError
from medprep.imaging.placement import Placement
from medprep.imaging.resample import move_mask
from medprep.labels import MaskRow, MaskStore
from medprep.review.drawing.tile import Array, Mark
from medprep.store.destination import Location
from medprep.tables.box_table import read_boxes
from medprep.tables.matching import Image, match_ids
from medprep.training import lies_on, rows_by_image

log = logging.getLogger(__name__)

_CLASS_COLUMNS = ("class_name", "class", "finding_label", "label", "category", "class_id")


class MaskLayer:
    """Images are known by their places among `images`."""

    def __init__(self, table: Location, images: Sequence[Image]) -> None:
        self.store, self._images = MaskStore(table), images
        self.names = [name or "mask" for name in self.store.classes]
        self.rows = rows_by_image(self.store.rows, images)
        self.marked = sorted(p for p, rows in self.rows.items() if any(r.pixels for r in rows))

    def fits(self, row: MaskRow, place: int) -> bool:
        """Whether the mask was made for the converted image, or for its source."""
        return lies_on(row, self._images[place]) or self._is_on_source(row, place)

    def read(self, place: int) -> dict[str, Array]:
        """The masks that are not empty, by name, at the converted image's size."""
        image, masks = self._images[place], dict[str, Array]()
        for row in self.rows.get(place, ()):
            if not row.is_usable:
                raise InputError(row.reason, f"its mask failed ({row.reason})")
            if not self.fits(row, place):
                raise InputError("misfit", f"its mask of {row.height}x{row.width} does not fit")
            if row.pixels:
                mask = self.store.read(row)
                if mask.shape != (row.height, row.width):
                    raise InputError("damaged", "its mask file is not the size that was written")
                if not lies_on(row, image):
                    mask = move_mask(mask, Placement.from_row(image))
                name = row.class_name or "mask"
                masks[name] = mask | masks.get(name, False)
        return masks

    def _is_on_source(self, row: MaskRow, place: int) -> bool:
        image, size = self._images[place], (row.height, row.width)
        is_unmoved = row.placement in (None, Placement(*size))
        return is_unmoved and tuple(map(str, size)) == (image["Rows"], image["Columns"])


class BoxLayer:
    """Boxes in source pixels, or those that `medprep boxes` has moved already."""

    def __init__(self, path: Location, images: Sequence[Image]) -> None:
        boxes = read_boxes(path)
        table, self.is_moved = boxes.table, boxes.space == "converted"
        column = table.find(*_CLASS_COLUMNS)
        names = [""] * len(boxes.rows) if column is None else table.column(column)
        source = table.find("medprep_source", "source") if boxes.space else None
        ids = [row.id for row in boxes.rows] if source is None else table.column(source)
        found = match_ids(ids, images).found
        self.marks: dict[int, list[Mark]] = defaultdict(list)
        for row, table_id, name in zip(boxes.rows, ids, names, strict=True):
            frame = row.frame.strip().removesuffix(".0")
            for place in found.get(table_id, ()):
                if row.corners and frame in ("", images[place]["frame"]):
                    placement = Placement.from_row(images[place])
                    corners = row.corners if self.is_moved else row.corners.moved(placement)
                    self.marks[place].append(Mark(f"{name} box".strip(), *corners))
        if problems := [row.problem for row in boxes.rows if row.problem]:
            log.warning("Boxes that cannot be drawn: %d. %s, %s.", len(problems), path, problems[0])
        self.names = sorted({mark.name for marks in self.marks.values() for mark in marks})
        self.marked = sorted(self.marks)
