"""Sizes in a table of their own beside the table of runs, as HuBMAP 2021 has them."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from medprep.labels.annotation import ImageReference
from medprep.labels.readers.run_table import read_size
from medprep.tables import Manifest, id_columns_alone, join_names, read_table

log = logging.getLogger(__name__)

# A plain `height` and `width` will not do: they may be a box's, or a resized image's.
_COLUMNS = ("height_pixels", "width_pixels")
_HEADER_BYTES = 4096


def read_sizes_beside(path: Path, images: list[ImageReference]) -> None:
    """Give each image the size that such tables have for its id, whatever the extension."""
    for other in _size_tables(path.parent):
        table = read_table(other)
        height, width = map(table.find, _COLUMNS)
        if height is None or width is None or not len(table):
            continue
        log.info("Looking for sizes in %s.", other)
        names = [
            name.strip() for name in table.column(id_columns_alone(table, (height, width))[-1])
        ]
        listed = Manifest.of({"source": names})
        joined = join_names([image.id for image in images], listed, what=str(path), required=False)
        for number, image in enumerate(images):
            for row in joined.candidates(number):
                cells, where = table.rows[row], f"{other.name}, line {table.lines[row]}"
                read_size(image, cells[height], cells[width], where)


def _size_tables(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("*.csv")):
        start = b""
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    start = file.readline(_HEADER_BYTES).lower()
        if all(name.encode() in start for name in _COLUMNS):
            yield path
