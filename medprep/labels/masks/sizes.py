"""The sizes of the images in a tree, DICOM, PNG and TIFF alike, from their headers alone."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from medprep.dicom.file import DicomFile
from medprep.errors import InputError
from medprep.formats.plain import plain_kind, read_plain_header
from medprep.runner.job import Engine, Job, Loss
from medprep.sources.kinds import open_tree
from medprep.sources.tree import Source, Tree
from medprep.store.destination import Location


class ImageSize(NamedTuple):
    source: str
    rows: int
    columns: int
    frames: int
    sop_uid: str


def list_files(folder: Location) -> Iterator[str]:
    return (source.name for source in open_tree(folder).walk() if not source.problem)


def image_sizes(
    folder: Location, pool: Engine, wanted: Callable[[str], bool] | None = None
) -> list[ImageSize]:
    """Sorted by path. Files that are no images, or cannot be read, are left out."""
    tree = open_tree(folder)
    sources = (s for s in tree.walk() if not s.problem and (wanted is None or wanted(s.name)))
    return sorted(size for _, size in pool.map(_Measure(tree), sources) if size)


@dataclass
class _Measure(Job[Source, ImageSize | None]):
    tree: Tree

    def run(self, item: Source) -> ImageSize | None:
        try:
            with closing(self.tree.open(item, whole=False)) as reader:
                if kind := plain_kind(reader):
                    header = read_plain_header(reader, kind)
                    return ImageSize(item.name, header.rows, header.columns, header.pages, "")
                image = DicomFile(reader).describe()
        except (InputError, OSError):
            return None
        return ImageSize(item.name, image.rows, image.columns, len(image.planes), image.instance)

    def recover(self, item: Source, loss: Loss) -> None:
        return None
