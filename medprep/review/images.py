"""A manifest's converted images, to be looked at."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from medprep.conversion import PixelReader, StoredFrame, choose_format, saved_recipe
from medprep.errors import UsageError
from medprep.imaging.frame import Array
from medprep.lists import group_by
from medprep.recipe import Recipe
from medprep.store.destination import Location
from medprep.tables import ManifestRow
from medprep.training import Images

Item = TypeVar("Item")

_GOLDEN_SHARE = 0.618034


class ConvertedImages:
    """The rows of a manifest that have a picture, and their pixels."""

    def __init__(self, location: Location) -> None:
        self.manifest = Images.read(location)
        if self.manifest.are_patches:
            raise UsageError(
                f"{location} lists patches. Give the manifest.csv that they were cut from: "
                "`medprep preview MANIFEST --boxes TABLE` shows where each lies."
            )
        self.recipe = saved_recipe(self.manifest.destination)
        self.rows = [row for row in self.manifest if row.is_converted and row.slice is not None]
        self._stand_ins = {
            place: stack.slices[(2 * n + 1) * len(stack.slices) // (2 * len(stack.frames))]
            for stack in self.manifest.resliced
            for n, place in enumerate(stack.frames)
        }

    @cached_property
    def stacks(self) -> dict[str, list[ManifestRow]]:
        """The rows of each stack, in the order of its slices."""
        in_order = sorted(self.rows, key=lambda row: (row.stack, row.slice))
        return {rows[0].stack: rows for rows in group_by(in_order, lambda row: row.stack)}

    def recipe_of(self, row: ManifestRow) -> Recipe:
        """Return the settings that made an image, which a `[[when]]` table may have changed."""
        return self.recipe.variants[row.variant]

    def pictured(self, row: ManifestRow) -> ManifestRow:
        """Return the row itself or, for a source frame that `--orient` resliced, some slice."""
        return self.manifest[self._stand_ins.get(row.index, row.index)]

    def read(self, row: ManifestRow) -> Array:
        """Return `(rows, columns[, channels])`."""
        return self._reader.frame(StoredFrame.from_row(self.pictured(row), self._reader.format))

    def read_stack(self, name: str) -> Array:
        """Return `(slices, rows, columns[, channels])`."""
        format = self._reader.format
        return self._reader.stack([StoredFrame.from_row(row, format) for row in self.stacks[name]])

    @cached_property
    def _reader(self) -> PixelReader:
        format = choose_format(self.manifest.location, self.manifest.formats[:1])
        return PixelReader(self.manifest.location, format)


def name_of(image: ManifestRow) -> str:
    """Return the source, with the frame if that is not the first; or else the stack and slice."""
    if not image.source:
        return f"{image.stack}, slice {image.slice}"
    return f"{image.source}, frame {image.frame}" if image.frame else image.source


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """Return one item from each of `count` equal stretches, in order.

    The place within a stretch varies: at even steps, series of one length would all show the same
    slice.
    """
    count = min(count, len(items))
    edges = [n * len(items) // count for n in range(count + 1)] if count else []
    return [
        items[edges[n] + int((0.5 + n * _GOLDEN_SHARE) % 1 * (edges[n + 1] - edges[n]))]
        for n in range(count)
    ]


def varied(images: Sequence[ManifestRow], count: int) -> list[ManifestRow]:
    """Return a spread of the images in which even a rare modality is seen."""
    by_modality = group_by(images, lambda image: image.modality)
    rare = [group for group in by_modality if len(group) * count < 2 * len(images)]
    singles = [group[len(group) // 2] for group in rare[: count // 3]]
    taken = {image.modality for image in singles}
    rest = [image for image in images if image.modality not in taken]
    return sorted(singles + spread(rest, count - len(singles)), key=lambda image: image.index)
