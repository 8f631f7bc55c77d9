"""Finds the sizes of the images that a table's ids name: in their headers, or in another table."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from medprep.errors import InputError
from medprep.file_formats import FRAME_FORMATS
from medprep.inputs.registry import open_any
from medprep.labels.annotation import ImageReference
from medprep.labels.readers.run_table import read_size
from medprep.labels.runs.codec import Size
from medprep.privacy.identifiers import UID
from medprep.privacy.pseudonyms import without_extension
from medprep.runner.job import Job, Loss
from medprep.runner.workers import Workers
from medprep.sources.opening import open_tree
from medprep.sources.tree import Source, Tree
from medprep.store.destination import Destination
from medprep.tables import Manifest, Table, id_columns_alone, join, join_names, read_table

log = logging.getLogger(__name__)

_MOST_FILES_BESIDE = 1_000_000
_OUTPUT_FOLDERS = ("masks", *FRAME_FORMATS, "json")
# A plain `height` and `width` will not do: they may be a box's, or a resized image's.
_COLUMNS = ("height_pixels", "width_pixels")
_HEADER_BYTES = 4096


def measure_images(
    folder: Path, ids: Table, on: Sequence[str], workers: Workers, *, thorough: bool, is_named: bool
) -> list[dict[Size, str]]:
    """Return, for each row of `ids`, the sizes of the images that it fits, with a file of each.

    `thorough` opens every file if the ids are UIDs and file names do not account for them all.
    `is_named` says that the user named the folder, which is otherwise the table's own.
    """
    tree = open_tree(folder)
    readable = (source for source in tree.walk() if not source.problem)
    sources = list(readable if is_named else _beside_table(readable, folder))

    def fitting(columns: dict[str, list[str]]) -> list[list[int]]:
        manifest = Manifest.of(columns | {"source": [source.name for source in sources]}, folder)
        joined = join(ids, manifest, on, files_only=True, required=False)
        return [joined.candidates(row) for row in range(len(ids))]

    places = fitting({}) if sources else [[]] * len(ids)
    unnamed = (text for text, found in zip(ids.column(0), places, strict=True) if not found)
    if thorough := thorough and any(UID.fullmatch(without_extension(t.strip())) for t in unnamed):
        wanted = sources
    else:
        wanted = [sources[place] for place in sorted({p for found in places for p in found})]
    headers = {s.name: header for s, header in workers.map(_Measure(tree), wanted) if header}
    if thorough and headers:
        sources = [source for source in sources if source.name in headers]
        places = fitting({"SOPInstanceUID": [headers[source.name][1] for source in sources]})
    paths = ([sources[place].name for place in found] for found in places)
    return [{headers[path][0]: path for path in found if path in headers} for found in paths]


@dataclass
class _Measure(Job[Source, tuple[Size, str] | None]):
    """Gives an image's size and SOP Instance UID, or None for any other file."""

    tree: Tree

    def prepare(self, batch: Sequence[Source]) -> None:
        self.tree.fetch_ahead(batch, whole=False)

    def run(self, item: Source) -> tuple[Size, str] | None:
        try:
            with closing(self.tree.open(item, whole=False)) as reader:
                file = open_any(reader)
                return file.measure() if file else None
        except (InputError, OSError):
            return None

    def recover(self, item: Source, loss: Loss) -> None:
        return None


def _beside_table(sources: Iterator[Source], folder: Path) -> Iterator[Source]:
    is_output = _output_test(folder)
    nearest = islice(sources, _MOST_FILES_BESIDE)
    yield from (source for source in nearest if not is_output(source.name.rpartition("/")[0]))
    if next(sources, None):
        log.warning("Gave up looking for images under %s. Name their folder with --images.", folder)


def _output_test(root: Path) -> Callable[[str], bool]:
    """Return a test for medprep's own folders, whose images may have been resized."""

    @cache
    def is_output(folder: str) -> bool:
        parent, _, name = folder.rpartition("/")
        for output in filter(name.endswith, _OUTPUT_FOLDERS):
            if Destination.of_table(root / folder, output).owns(output):
                return True
        return bool(parent) and is_output(parent)

    return is_output


def read_sizes_beside(path: Path, images: list[ImageReference]) -> None:
    """Give each image the size that another table has for its id, as in HuBMAP 2021."""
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
