"""Reading converted images back, in any format, as the arrays that the recipe describes."""

import logging
from collections.abc import Sequence

import numpy as np

from medprep.conversion import saved_recipe
from medprep.errors import MedprepError, UsageError
from medprep.formats.images import decode
from medprep.formats.volumes import read_volume
from medprep.imaging.channels import from_picture
from medprep.imaging.frame import Array
from medprep.splitting import Integers
from medprep.store.destination import Destination, Location
from medprep.tables.manifest import read_manifest
from medprep.tables.matching import Image
from medprep.training.packed import PackedTexts

log = logging.getLogger(__name__)

_PICTURES, _VOLUMES = ("jpg", "png"), ("h5", "nifti")
_FRAMES = (*_PICTURES, "npy")
_END_OF_JPEG = b"\xff\xd9"


def converted_images(
    manifest: Location, format: str | None, by_stack: bool
) -> tuple[list[Image], str]:
    """The manifest's frames that were written in a format; by default, one that suits the unit."""
    rows = list(read_manifest(manifest))
    done = [row for row in rows if row["status"] == "ok"]
    if not done:
        raise UsageError(f"{manifest} has no converted image. Its `message` column says why.")
    preferred = (*_VOLUMES, *_FRAMES) if by_stack else (*_FRAMES, *_VOLUMES)
    written = [name for name in preferred if any(row.get(name) for row in done)]
    if not written or format not in (None, *written):
        raise UsageError(
            f"{manifest} lists no {format or 'image'} files. "
            + (f"Its formats are: {', '.join(written)}." if written else "Convert with --format.")
        )
    if format is None and len(written) > 1:
        log.info("Reading %s; format= chooses among %s.", written[0], ", ".join(written))
    format = format or written[0]
    images: list[Image] = [row for row in done if row[format]]
    if lost := sum(row["status"] == "failed" for row in rows) + len(done) - len(images):
        log.warning(
            "Rows of %s that failed or have no %s, and are left out: %d.", manifest, format, lost
        )
    return images, format


class Pixels:
    """Frames are known by their places among `images`."""

    def __init__(self, manifest: Location, images: Sequence[Image], format: str) -> None:
        destination = Destination.of_table(manifest)
        self._disk, self._format = destination.disk, format
        self._recipe = saved_recipe(destination) if format in _PICTURES else None
        self._paths = PackedTexts(image[format] for image in images)
        self._stacks = PackedTexts(image["stack"] for image in images)
        self._slices = np.array([int(image["slice"]) for image in images])
        self._is_colour = np.array([bool(image.get("colour")) for image in images])

    def frame(self, place: int) -> Array:
        path = self._paths[place]
        if self._format in _VOLUMES:
            stack, index = self._stacks[place], int(self._slices[place])
            return _for_tensors(read_volume(self._disk, path, self._format, stack, index))
        array = self._read_frame(path)
        if self._recipe:
            array = from_picture(array, self._recipe, bool(self._is_colour[place]))
        return _for_tensors(array)

    def stack(self, places: Integers) -> Array:
        path, stack = self._paths[places[0]], self._stacks[places[0]]
        if self._format in _VOLUMES:
            volume = read_volume(self._disk, path, self._format, stack)
            slices = self._slices[places]
            if slices.max() >= len(volume):
                raise self._unreadable(path, "it has fewer slices than the manifest lists")
            is_whole = np.array_equal(slices, np.arange(len(volume)))
            return _for_tensors(volume if is_whole else volume[slices])
        frames = [self.frame(place) for place in places.tolist()]
        if len({frame.shape for frame in frames}) > 1:
            raise UsageError(f"The slices of {stack} differ in size. Convert them with --size.")
        return np.stack(frames)

    def _read_frame(self, path: str) -> Array:
        try:
            with self._disk.open(path) as file:
                data = file.read()
            # The decoder would paint the missing part grey, without a word.
            if self._format == "jpg" and not data.endswith(_END_OF_JPEG):
                raise EOFError("it is cut short")
            return decode(data, self._format)
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            raise self._unreadable(path, getattr(error, "strerror", None) or error) from error

    def _unreadable(self, path: str, cause: object) -> MedprepError:
        # Not an `InputError`, which a DataLoader could not raise again from its message alone.
        return MedprepError(
            f"Cannot read {self._disk.locate(path)}: {cause}. "
            "Run `medprep verify`, then convert again."
        )


def _for_tensors(array: Array) -> Array:
    """PyTorch takes neither read-only arrays nor negative strides."""
    return np.require(array, requirements=("C", "W"))
