"""The mask of each image, from a `masks.csv`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from medprep.errors import InputError, MedprepError, UsageError
from medprep.imaging.frame import Array
from medprep.imaging.placement import Placement
from medprep.labels import MaskRow, MaskStore, select_class
from medprep.store.destination import Location
from medprep.tables.matching import Image, match_ids


class Masks:
    def __init__(self, table: Location, images: Sequence[Image]) -> None:
        self._store = MaskStore(table)
        self.classes = self._store.classes
        self._rows = rows_by_image(self._store.rows, images)
        if not self._rows:
            raise UsageError(
                f"No mask of {table} belongs to an image of the manifest. "
                "Make the masks with `medprep masks TABLE --images MANIFEST`."
            )
        self.listed = np.zeros(len(images), bool)
        self.failed = np.zeros(len(images), bool)
        for place, rows in self._rows.items():
            self.listed[place] = True
            self.failed[place] = not all(row.is_usable for row in rows)
            for row in rows:
                if row.is_usable and not lies_on(row, images[place]):
                    raise UsageError(
                        f"{table}: the mask of {images[place]['source']} is not sized or cropped "
                        "as its image is. Make the masks with `--images MANIFEST`."
                    )

    def read(self, place: int, size: tuple[int, ...]) -> Array:
        """A map of classes for the layout `labels`; else a channel a class, if there are any."""
        layout = self._store.layout
        rows = [row for row in self._rows.get(place, ()) if row.pixels]
        files = {row.path: row for row in rows}
        arrays = {path: self._read_file(row, size) for path, row in files.items()}
        if layout == "labels":
            labels = np.zeros(size, np.int64)
            for row in rows:
                labels[select_class(arrays[row.path], row)] = row.value or 1
            return labels
        mask = np.zeros((*size, len(self.classes)), np.int32 if layout == "instances" else np.uint8)
        for row in rows:
            array = arrays[row.path]
            held = array if layout == "instances" else select_class(array, row)
            channel = mask[..., self.classes.index(row.class_name)]
            np.maximum(channel, held, out=channel)
        return mask[..., 0] if self.classes == [""] else mask

    def _read_file(self, row: MaskRow, size: tuple[int, ...]) -> Array:
        try:
            array = self._store.read_file(row)
        except InputError as error:
            raise MedprepError(f"{row.id}: {error}.") from error
        if array.shape[:2] != size:
            cause = f"its mask is {array.shape[:2]} and its image {size}; run `medprep masks` again"
            raise MedprepError(f"{row.id}: {cause}.")
        return array


def rows_by_image(rows: Sequence[MaskRow], images: Sequence[Image]) -> dict[int, list[MaskRow]]:
    places = defaultdict(list)
    for place, image in enumerate(images):
        places[image["source"], int(image["frame"] or 0)].append(place)
    named = match_ids((row.id for row in rows if not row.source), images)
    by_image = defaultdict(list)
    for row in rows:
        found = named.found.get(row.id, [])
        if row.source:
            found = places.get((row.source, row.frame or 0), [])
        elif row.status == "failed":  # no image that it may be about can pass for an empty one
            found = found or named.ambiguous.get(row.id, [])
        elif len({images[place]["frame"] for place in found}) > 1:
            continue  # one mask for a file of many frames says nothing of which frame it is on
        for place in found:
            by_image[place].append(row)
    return dict(by_image)


def lies_on(row: MaskRow, image: Image) -> bool:
    placed = Placement.from_row(image)
    if (row.height, row.width) != placed[:2]:
        return False
    if tuple(map(str, row.source_size)) != (image["Rows"], image["Columns"]):
        return True  # drawn on the converted image, or on a copy of another size
    moved = row.placement or Placement(row.height, row.width)
    return all(abs(a - b) < 1e-3 for a, b in zip(moved[:6], placed[:6], strict=True))
