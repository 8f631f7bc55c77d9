"""Sizes in a table of their own beside the table of runs, as HuBMAP 2021 has them."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from medprep.labels.annotation import ImageReference
from medprep.labels.readers.run_table import find_id_columns, read_size
from medprep.privacy.pseudonyms import without_extension
from medprep.tables import read_table

log = logging.getLogger(__name__)

# A plain `height` and `width` will not do: they may be a box's, or a resized image's.
_COLUMNS = ("height_pixels", "width_pixels")
_HEADER_BYTES = 4096


def read_sizes_beside(path: Path, images: list[ImageReference]) -> None:
    """Give each image the size that such tables have for its id, whatever the extension."""
    by_stem: dict[str, list[ImageReference]] = {}
    for image in images:
        by_stem.setdefault(without_extension(image.id), []).append(image)
    for other in _size_tables(path.parent):
        table = read_table(other)
        height, width = map(table.find, _COLUMNS)
        if height is None or width is None:
            continue
        ids = find_id_columns(table, (height, width))[-1]
        log.info("Looking for sizes in %s.", other)
        for line, row in zip(table.lines, table.rows, strict=True):
            for image in by_stem.get(without_extension(row[ids].strip()), ()):
                read_size(image, row[height], row[width], f"{other.name}, line {line}")


def _size_tables(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("*.csv")):
        start = b""
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    start = file.readline(_HEADER_BYTES).lower()
        if all(name.encode() in start for name in _COLUMNS):
            yield path
