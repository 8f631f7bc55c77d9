"""A worker's part: from one mask file to the cells of its classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medprep.errors import InputError
from medprep.imaging.placement import Box, Placement, place
from medprep.imaging.resample import move_mask
from medprep.labels.mask_table import Array, read_mask_file
from medprep.labels.rle.sources import MaskSource
from medprep.labels.runs.codec import Size, is_binary, write_runs
from medprep.labels.runs.dialects import Dialect
from medprep.runner.job import Job, Loss
from medprep.store.disk import Disk


class Encoded(NamedTuple):
    size: Size
    cells: dict[str, list[str]]
    """By class: one cell, or one for each instance."""


@dataclass
class Encode(Job[tuple[int, MaskSource], Encoded | InputError]):
    disk: Disk
    dialect: Dialect
    layout: str
    threshold: float | None
    fit: str

    def run(self, item: tuple[int, MaskSource]) -> Encoded | InputError:
        source = item[1]
        try:
            mask = self._go_back(self._read(source), source)
            cells: dict[str, list[str]] = {}
            for class_name, plane in self._split(mask, source):
                cells.setdefault(class_name, []).append(write_runs(plane, self.dialect))
            return Encoded((mask.shape[0], mask.shape[1]), cells)
        except InputError as error:
            return error

    def recover(self, item: tuple[int, MaskSource], loss: Loss) -> InputError:
        return InputError(loss.reason, loss.message)

    def _read(self, source: MaskSource) -> Array:
        if source.problem:
            raise source.problem
        if not source.path:
            assert source.source_size
            size = source.placement[:2] if source.placement else source.source_size
            channels = (len(source.classes or ()),) if self.layout == "channels" else ()
            return np.zeros((*size, *channels), np.uint8)
        mask = read_mask_file(self.disk, source.path)
        if mask.ndim not in (2, 3) or not mask.size or mask.dtype.kind not in "buif":
            raise InputError("not-a-mask", f"it is {mask.dtype} {mask.shape}; give (height, width)")
        if mask.dtype.kind == "f" and not np.isfinite(mask).all():
            raise InputError("not-a-mask", "it holds NaN or infinity; replace them")
        if self.layout == "channels":
            mask = np.atleast_3d(mask)
        elif mask.ndim == 3:
            if mask.shape[2] > 4 or (mask[..., :3] != mask[..., :1]).any():
                raise InputError("not-a-mask", "its channels differ; give --layout channels")
            mask = mask[..., 0]
        return mask if self.threshold is None else mask > self.threshold

    def _go_back(self, mask: Array, source: MaskSource) -> Array:
        size = source.source_size
        if size is None:
            return mask
        placement = source.placement or place(*size, size=(len(mask), mask.shape[1]), fit=self.fit)
        if mask.shape[:2] != placement[:2]:
            sizes = "{}x{}, and its image {}x{}".format(*mask.shape[:2], *placement[:2])
            raise InputError("wrong-size", f"it is {sizes}; save it at the image's size")
        if placement == Placement(*size):
            return mask
        # Source pixels outside the crop lie under the padding, where a prediction means nothing.
        top, left, bottom, right = placement.crop or Box(0, 0, *size)
        moved, kept = move_mask(mask, placement.inverse(*size)), np.s_[top:bottom, left:right]
        result = np.zeros_like(moved)
        result[kept] = moved[kept]
        return result

    def _split(self, mask: Array, source: MaskSource) -> Iterator[tuple[str, Array]]:
        if self.layout == "binary":
            yield source.class_name, _binary(mask)
        elif self.layout == "channels":
            names = source.classes or {c: str(c + 1) for c in range(mask.shape[2])}
            if len(names) > mask.shape[2] or mask[..., len(names) :].any():
                raise InputError(
                    "not-a-mask", f"it has {mask.shape[2]} channels for {len(names)} classes"
                )
            yield from ((name, _binary(mask[..., channel])) for channel, name in names.items())
        elif self.layout == "labels":
            values = _values(mask)
            names = source.classes or {value: str(value) for value in values}
            if strays := set(values) - set(names):
                raise InputError("not-a-mask", f"no class has its value {min(strays)}; see --class")
            yield from ((name, mask == value) for value, name in names.items())
        elif self.dialect.per_instance and (values := _values(mask)):
            yield from ((source.class_name, mask == value) for value in values)
        else:
            yield source.class_name, mask


def _binary(mask: Array) -> Array:
    if not is_binary(mask):
        message = "it has several values; give --threshold, or --layout labels or instances"
        raise InputError("not-binary", message)
    return mask


def _values(mask: Array) -> list[int]:
    values = np.unique(mask[mask != 0])
    if (values < 0).any() or (values % 1).any():
        raise InputError("not-a-mask", "its values are not whole numbers from 0; see --threshold")
    return list(map(int, values))
