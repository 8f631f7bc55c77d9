"""The way from an array of `load` or `load_stack` back to its source."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from medprep.errors import UsageError
from medprep.imaging.frame import Array
from medprep.imaging.stack_geometry import StackGeometry
from medprep.settings import Location

Input = Location | bytes | bytearray | memoryview


class Geometry:
    """Where a loaded array came from. `load` and `load_stack` give it `with_geometry=True`.

    Attributes:
        sources: For each source frame, in slice order, the path or bytes that held it.
        frames: For each source frame, its number within that file, from 0.
        sop_uids: For each source frame, its file's SOP Instance UID.
        nearest: For each slice of the array, the index in `sources` of its nearest frame. It is
            0, 1, 2... unless the recipe picks or resamples slices, and None where `orient`
            exchanged axes.
        affine: From `(column, row, slice, 1)` to RAS millimetres, as in the NIfTI file that
            `convert` writes. None if the slices have no single affine.

    Example:
        >>> import medprep
        >>> series = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101"
        >>> volume, where = medprep.load_stack(series, window="bone", size=64, with_geometry=True)
        >>> volume.shape, where.to_source(volume > 128).shape
        ((6, 64, 64), (6, 192, 160))
    """

    def __init__(
        self,
        stack: StackGeometry,
        sources: Sequence[Input],
        reverse: bool = False,
        is_flat: bool = False,
    ) -> None:
        self._stack, self._is_flat = stack, is_flat
        self._order = list(range(len(stack.frames)))[:: -1 if reverse else 1]
        self.sources = [sources[index] for index in self._order]
        self.frames = [stack.frames[index].frame for index in self._order]
        self.sop_uids = [stack.frames[index].sop_uid for index in self._order]
        nearest = [self._order[one.nearest or 0] for one in stack.slices]
        self.nearest = None if stack.is_resliced else nearest
        self.affine = np.array(stack.affine) if stack.affine else None

    def to_source(self, prediction: ArrayLike) -> Array:
        """Return a prediction on the source's own pixels, with a slice for each of `sources`.

        Whole numbers and booleans are moved as labels, and floats are interpolated within a
        slice. A frame that was left out gets its nearest slice; what was cropped away gets 0.

        Args:
            prediction: An array of the loaded one's size. Classes may follow on a last axis.

        Example:
            >>> import medprep
            >>> path = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101/1.dcm"
            >>> image, where = medprep.load(path, window="bone", size=64, with_geometry=True)
            >>> where.to_source(image / 255).shape
            (192, 160)
        """
        array, size = np.asarray(prediction), self._stack.shape[self._is_flat :]
        if array.shape[: len(size)] != size or array.ndim > len(size) + 1:
            raise UsageError(
                f"The prediction has shape {array.shape}, and the loaded array {size}. "
                "Give one of that size, with any classes on a last axis."
            )
        is_float = array.dtype.kind == "f"
        array = array.astype(np.result_type(array, np.float32), copy=False) if is_float else array
        moved = self._stack.to_source(array[None] if self._is_flat else array, labels=not is_float)
        if self._is_flat:
            return np.asarray(moved[0])
        return moved[self._order] if self._order[0] else moved
