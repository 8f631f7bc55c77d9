"""The files that hold masks, and the rows of `masks.csv` that describe them. No pandas here."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from medprep import formats
from medprep.codes import LABEL_CODES, Consequence
from medprep.errors import InputError, MedprepError, UsageError
from medprep.file_formats import format_of
from medprep.imaging.frame import Array
from medprep.imaging.placement import Placement
from medprep.labels.runs.codec import Size
from medprep.store.disk import Disk

VOLUME_FORMAT = "nifti"
"""It has a file for each stack. The others have one for each image."""
SHARING_LAYOUTS = ("labels", "channels")
"""Those in which all of an image's classes are in one file."""
MOST_LABEL = 65_535
"""The highest value in a label map, which has at most 16 bits."""


class MaskRow(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One class of one image. Rows share a file in `labels` and `channels`, and in a volume."""

    id: str
    class_name: str
    status: str
    reason: str
    message: str
    notes: str
    path: str
    """Relative to the table's folder. Blank where no file was written."""
    height: int
    width: int
    pixels: int
    value: int | None
    channel: int | None
    source: str
    """With `frame`, the manifest's row. Blank unless the masks were made with a manifest."""
    frame: int | None
    stack: str
    """With `slice`, its place in a converted stack. Blank if it goes by its source alone."""
    slice: int | None
    placement: Placement | None
    """How the mask was moved from its source, of `source_size`, if it was."""
    source_size: Size

    @property
    def is_usable(self) -> bool:
        """An empty mask that `--skip-empty` left unwritten is still known."""
        if self.status == "ok":
            return True
        return LABEL_CODES.reason(self.reason).consequence is not Consequence.NO_OUTPUT

    @property
    def is_lacking(self) -> bool:
        """Whether it says that the label files of its stack or image do not have its class."""
        return self.reason == "no-structure"

    def select(self, array: Array) -> NDArray[np.bool_]:
        """Return the pixels of its class, from its slice of its file."""
        if self.channel is not None and array.ndim == 3:
            array = array[..., self.channel]
        selected: NDArray[np.bool_] = array != 0 if self.value is None else array == self.value
        return selected


@dataclass(frozen=True)
class MaskReader:
    """Reads the masks of rows. It is small, so that it can go to workers."""

    disk: Disk
    layout: str
    classes: list[str]
    """In the order of their values or channels. `[""]` for masks without classes."""
    values: dict[str, int]
    """Each class's value in a label map."""

    def volume(self, slices: Sequence[Sequence[MaskRow]], size: Size) -> Array:
        """Return `values` as `(slices, rows, columns)`, in any layout. The later class wins."""
        dtype = np.min_scalar_type(max(self.values.values(), default=1))
        volume = np.zeros((len(slices), *size), dtype)
        for index, row, array in self._arrays(slices, size):
            volume[index][row.select(array)] = self.values[row.class_name]
        return volume

    def read_stack(self, slices: Sequence[Sequence[MaskRow]], size: Size) -> Array:
        """Return `(slices, rows, columns, classes)`: 0 and 1, or the numbers of instances."""
        is_numbered = self.layout == "instances"
        shape = len(slices), *size, len(self.classes)
        stack = np.zeros(shape, np.int32 if is_numbered else np.uint8)
        for index, row, array in self._arrays(slices, size):
            channel = stack[index, ..., self.classes.index(row.class_name)]
            np.maximum(channel, array if is_numbered else row.select(array), out=channel)
        return stack

    def _arrays(
        self, slices: Sequence[Sequence[MaskRow]], size: Size
    ) -> Iterator[tuple[int, MaskRow, Array]]:
        """Yield each row that has pixels, with its place and its slice. A file is read once."""
        order = {name: place for place, name in enumerate(self.classes)}
        filled = [(index, row) for index, rows in enumerate(slices) for row in rows if row.pixels]
        shares_files = self.layout in SHARING_LAYOUTS
        filled.sort(key=lambda p: (p[0] * shares_files, order[p[1].class_name]))
        held, array = "", np.empty(0)
        for index, row in filled:
            is_whole = len(slices) > 1 and format_of(row.path) == VOLUME_FORMAT
            try:
                if row.path != held:
                    array = read_mask_file(self.disk, row.path, None if is_whole else row.slice)
                    held = row.path
            except InputError as error:
                raise MedprepError(f"{row.id}: {error}.") from error
            one = array[row.slice] if is_whole else array
            if one.shape[:2] != tuple(size):
                cause = f"its mask is {one.shape[:2]} and its image {tuple(size)}"
                raise MedprepError(f"{row.id}: {cause}; run `medprep masks` again.")
            yield index, row, one


def read_mask_file(disk: Disk, path: str, index: int | None = None) -> Array:
    """Return a file's array. Of a volume, return the slice `index` if that is given."""
    format = format_of(path) or ""
    try:
        if format == VOLUME_FORMAT:
            return formats.read_volume(disk, path, format, "", index)
        with disk.open(path) as file:
            if format != "h5":
                return formats.decode(file.read(), format)
            import h5py

            with h5py.File(file) as h5:
                return np.asarray(h5["mask"])
    except FileNotFoundError:
        raise InputError("missing", "its mask file is gone; run `medprep masks` again") from None
    except (OSError, ValueError, RuntimeError, KeyError, EOFError, MemoryError) as error:
        cause = error.__cause__ if isinstance(error, UsageError) else error
        raise InputError("damaged", f"its mask file cannot be read ({cause})") from error


def encode_mask_file(mask: Array, format: str) -> bytes:
    """Return the file of one image's mask. In HDF5 it is the dataset `mask`."""
    if format != "h5":
        return formats.encode(mask, format)
    import h5py

    file = io.BytesIO()
    with h5py.File(file, "w") as h5:
        h5.create_dataset("mask", data=mask, compression="gzip", compression_opts=1)
    return file.getvalue()
