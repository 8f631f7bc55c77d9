"""Reading converted images back, in any format, as the arrays that the recipe describes."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from medprep.conversion.recipes import saved_recipe
from medprep.errors import MedprepError, UsageError
from medprep.formats.images import decode
from medprep.formats.volumes import read_volume
from medprep.imaging.channels import from_picture
from medprep.imaging.frame import Array
from medprep.store.destination import Destination, Location

log = logging.getLogger(__name__)

_PICTURES, _VOLUMES = ("jpg", "png"), ("h5", "nifti")
_FRAMES = (*_PICTURES, "npy")
_END_OF_JPEG = b"\xff\xd9"


class StoredFrame(NamedTuple):
    """Where a converted frame is: in a file of its own, or as a slice of its stack's file."""

    path: str
    stack: str = ""
    slice: int = 0
    is_colour: bool = False

    @classmethod
    def from_row(cls, row: Mapping[str, Any], format: str) -> "StoredFrame":
        """Return the frame that a manifest's row has in `format`."""
        return cls(row[format], row["stack"], int(row["slice"]), bool(row.get("colour")))


def choose_format(
    manifest: Location, written: Collection[str], format: str | None = None, by_stack: bool = False
) -> str:
    """Return `format`, or else the one of the `written` formats that reads fastest."""
    preferred = (*_VOLUMES, *_FRAMES) if by_stack else (*_FRAMES, *_VOLUMES)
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

    def __init__(self, manifest: Location, format: str) -> None:
        destination = Destination.of_table(manifest)
        self.disk, self.format = destination.disk, format
        self._recipe = saved_recipe(destination) if format in _PICTURES else None

    def frame(self, frame: StoredFrame) -> Array:
        """Return `(rows, columns[, channels])`, first window first."""
        if self.format in _VOLUMES:
            return read_volume(self.disk, frame.path, self.format, frame.stack, frame.slice)
        array = self._decode(frame.path)
        return from_picture(array, self._recipe, frame.is_colour) if self._recipe else array

    def stack(self, frames: Sequence[StoredFrame]) -> Array:
        """Return frames of one stack as `(slices, rows, columns[, channels])`."""
        path, stack = frames[0].path, frames[0].stack
        if self.format in _VOLUMES:
            volume = read_volume(self.disk, path, self.format, stack)
            slices = [frame.slice for frame in frames]
            if max(slices) >= len(volume):
                raise self._unreadable(path, "it has fewer slices than the manifest lists")
            return volume if slices == list(range(len(volume))) else volume[slices]
        arrays = [self.frame(frame) for frame in frames]
        if len({array.shape for array in arrays}) > 1:
            raise UsageError(f"The slices of {stack} differ in size. Convert them with --size.")
        return np.stack(arrays)

    def _decode(self, path: str) -> Array:
        try:
            with self.disk.open(path) as file:
                data = file.read()
            # The decoder would paint the missing part grey, without a word.
            if self.format == "jpg" and not data.endswith(_END_OF_JPEG):
                raise EOFError("it is cut short")
            return decode(data, self.format)
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            raise self._unreadable(path, getattr(error, "strerror", None) or error) from error

    def _unreadable(self, path: str, cause: object) -> MedprepError:
        # Not an `InputError`, which a DataLoader could not raise again from its message alone.
        return MedprepError(
            f"Cannot read {self.disk.locate(path)}: {cause}. "
            "Run `medprep verify`, then convert again."
        )
