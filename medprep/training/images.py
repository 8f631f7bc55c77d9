"""The images that samples are made of: a manifest's, or those of a table of patches."""

from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from medprep.file_formats import STACK_FORMATS, format_of
from medprep.store.destination import Location
from medprep.tables import Manifest
from medprep.tables.geometry import Geometries

_OF_A_WHOLE_STACK = (
    *("status", "notes", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality", "stack"),
    *("height", "width", "spacing_y", "spacing_x", "colour", "channels", "when", "json"),
    *STACK_FORMATS,
)


class Resliced(NamedTuple):
    """A stack whose axes `--orient` exchanged, so that no slice comes from one source frame."""

    frames: list[int]
    """The places of its source frames."""
    slices: range
    """The places of its converted slices."""


class Images(Manifest):
    """A manifest in which every converted image has a row.

    The rows of `files` keep their places. The slices of resliced stacks are added after them.
    """

    def __init__(self, files: Manifest) -> None:
        self.are_patches = "patch" in files.names
        self.files = _of_patches(files) if self.are_patches else files
        self.resliced = _find_resliced(self.files)
        cells = self.files.cells
        if self.resliced:
            firsts = [stack.frames[0] for stack in self.resliced for _ in stack.slices]
            numbers = [str(n) for stack in self.resliced for n in range(len(stack.slices))]
            added = cells.filter(_OF_A_WHOLE_STACK).take(firsts).assign(slice=numbers)
            cells = pd.concat([cells, added.reindex(columns=cells.columns, fill_value="")])
        super().__init__(cells.reset_index(drop=True), files.location, files.origin)

    @classmethod
    def read(cls, location: Location) -> "Images":
        """Return the images of a manifest.csv or a patches.csv."""
        return cls(Manifest.read(location))


def _of_patches(table: Manifest) -> Manifest:
    """Return the columns that `patches` added to the user's, as a manifest has them."""
    # Where the user's table had a column of the same name, the added one has a prefix.
    own = table.cells.loc[:, "medprep_patch" if "medprep_patch" in table.names else "patch" :]
    own = own.rename(columns=lambda name: name.removeprefix("medprep_"))
    formats = {format_of(path) or "": own["patch"] for path in own["patch"].tolist() if path}
    return Manifest(own.assign(**formats), table.location, table.origin)


def _find_resliced(manifest: Manifest) -> list[Resliced]:
    frames = defaultdict(list)
    for row in manifest:
        if row.is_converted and row.slice is None and any(map(row.path, STACK_FORMATS)):
            frames[row.stack].append(row.index)
    if not frames:
        return []
    geometries, stacks, start = Geometries(manifest.location), [], len(manifest)
    for name, places in frames.items():
        stacks.append(Resliced(places, range(start, start + geometries[name].shape[0])))
        start = stacks[-1].slices.stop
    return stacks
