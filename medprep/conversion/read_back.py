"""Reading converted images back, in any format, as the arrays that the recipe describes."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from medprep.conversion.recipes import saved_recipe
from medprep.errors import MedprepError, UsageError
from medprep.file_formats import FRAME_FORMATS, PICTURE_FORMATS, STACK_FORMATS
from medprep.formats import decode, read_volume
from medprep.imaging.channels import from_picture
from medprep.imaging.frame import Array
from medprep.store.destination import Destination, Location

log = logging.getLogger(__name__)


class StoredFrame(NamedTuple):
    """Where a converted frame is: in a file of its own, or as a slice of its stack's file."""

    path: str
    stack: str = ""
    slice: int = 0
    is_colour: bool = False
    when: int = 0
    """Which of the recipe's variants made it."""

    @classmethod
    def from_row(cls, row: Mapping[str, Any], format: str) -> "StoredFrame":
        """Return the frame that a manifest's row has in `format`."""
        index, when = (int(row.get(name) or 0) for name in ("slice", "when"))
        return cls(row[format], row["stack"], index, bool(row.get("colour")), when)


def choose_format(
    manifest: Location, written: Collection[str], format: str | None = None, by_stack: bool = False
) -> str:
    """Return `format`, or else the one of the `written` formats that reads fastest."""
    preferred = (*STACK_FORMATS, *FRAME_FORMATS) if by_stack else (*FRAME_FORMATS, *STACK_FORMATS)
    choices = [name for name in preferred if name in written]
    if not choices or format not in (None, *choices):
        raise UsageError(
            f"{manifest} lists no {format or 'image'} files. "
            + (f"Its formats are: {', '.join(choices)}." if choices else "Convert with --format.")
        )
    if format is None and len(choices) > 1:
        log.info("Reading %s, of the formats %s.", choices[0], ", ".join(choices))
    return format or choices[0]


class PixelReader:
    """Reads a manifest's images in one format. It is small to pickle, and holds no file open."""

    def __init__(self, manifest: Location, format: str, has_recipe: bool = True) -> None:
        """Without `has_recipe`, as for patches, a picture's channels are taken as they are."""
        destination = Destination.of_table(manifest)
        self.disk, self.format = destination.disk, format
        self._recipe = None
        if has_recipe and format in PICTURE_FORMATS:
            self._recipe = saved_recipe(destination)

    def frame(self, frame: StoredFrame) -> Array:
        """Return `(rows, columns[, channels])`, first window first."""
        if self.format in STACK_FORMATS:
            return read_volume(self.disk, frame.path, self.format, frame.stack, frame.slice)
        with self._reading(frame.path):
            array = decode(self.file(frame.path), self.format)
        if self._recipe is None:
            return array
        return from_picture(array, self._recipe.variants[frame.when], frame.is_colour)

    def stack(self, frames: Sequence[StoredFrame]) -> Array:
        """Return frames of one stack as `(slices, rows, columns[, channels])`."""
        path, stack = frames[0].path, frames[0].stack
        if self.format in STACK_FORMATS:
            volume = read_volume(self.disk, path, self.format, stack)
            slices = [frame.slice for frame in frames]
            if max(slices) >= len(volume):
                raise self._unreadable(path, "it has fewer slices than the manifest lists")
            return volume if slices == list(range(len(volume))) else volume[slices]
        arrays = [self.frame(frame) for frame in frames]
        if len({array.shape for array in arrays}) > 1:
            raise UsageError(f"The slices of {stack} differ in size. Convert them with --size.")
        return np.stack(arrays)

    def file(self, path: str) -> bytes:
        """Return a file's bytes."""
        with self._reading(path), self.disk.open(path) as file:
            return file.read()

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            raise self._unreadable(path, getattr(error, "strerror", None) or error) from error

    def _unreadable(self, path: str, cause: object) -> MedprepError:
        # Not an `InputError`, which a DataLoader could not raise again from its message alone.
        return MedprepError(
            f"Cannot read {self.disk.locate(path)}: {cause}. "
            "Run `medprep verify`, then convert again."
        )
