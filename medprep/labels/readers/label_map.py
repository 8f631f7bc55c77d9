"""What the readers of NIfTI, NRRD and PNG share: from an array's values to structures."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO

import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.labels.annotation import Annotation, Labels, StackReference
from medprep.labels.readers.file import LabelFile
from medprep.labels.runs.codec import Runs
from medprep.labels.shapes.layered import slice_grid
from medprep.labels.shapes.voxels import RunCollector, Voxels
from medprep.runner import heartbeat

MOST_VOXELS = 2**32
MOST_SLICE_VOXELS = 2**26
MOST_VALUES = 1000
_MOST_SHADES = 32  # with more values than this, runs of a pixel or two are a picture's shades
_NEARLY_WHOLE = 0.02  # whole numbers come out this far off where a writer scaled them into bytes

Planes = Callable[[], Iterable[tuple[int, Array]]]
"""Reads a file from its start, and gives each slice with the number of its channel."""
ChannelValue = tuple[int, int]
"""A channel, and a value in it."""


class _GradedError(Exception):
    """The values are degrees and not classes."""


def check_shape(shape: Iterable[int], slice_voxels: int) -> None:
    """Refuse a header's claim before any memory is taken for it."""
    sizes = list(map(int, shape))
    if min(sizes) < 1:
        raise InputError("damaged", "its header gives it no voxels; export it again")
    if math.prod(sizes) > MOST_VOXELS or slice_voxels > MOST_SLICE_VOXELS:
        raise InputError(
            "too-large",
            f"it claims {' x '.join(map(str, sizes))} voxels; the limits are {MOST_VOXELS:,}, "
            f"and {MOST_SLICE_VOXELS:,} a slice",
        )


def read_array(stream: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Return the stream's next array."""
    heartbeat.beat()
    length = math.prod(shape) * dtype.itemsize
    if len(data := stream.read(length)) < length:
        raise InputError("damaged", "the file is cut short; export it again")
    return np.frombuffer(data, dtype).reshape(shape)


def find_structures(
    planes: Planes, threshold: float | None, is_named: bool
) -> dict[ChannelValue, Runs]:
    """Return the runs of each value. A map of probabilities gives the one value 1."""
    try:
        structures = _collect((channel, _whole(plane)) for channel, plane in planes())
        if is_named or not _are_shades(structures, threshold):
            return structures
    except _GradedError:
        pass
    return _collect((channel, _above(plane, threshold)) for channel, plane in planes())


def volume_structures(file: LabelFile, planes: Planes, is_named: bool) -> dict[ChannelValue, Runs]:
    """Return the structures of a volume, or none if only its header is wanted."""
    return {} if file.headers_only else find_structures(planes, file.options.threshold, is_named)


def label_volume(
    structures: Mapping[ChannelValue, Runs],
    grid: Grid,
    is_placed: bool,
    names: Mapping[ChannelValue, str],
    channels: int,
) -> Labels:
    """Return an annotation for each structure. In one-hot channels a value is its channel's."""
    whole = StackReference(grid=grid, is_volume=True, is_placed=is_placed)
    if not (np.abs(grid.affine) < 1e6).all() or abs(np.linalg.det(grid.steps)) < 1e-12:
        raise InputError("damaged", "its header does not place its voxels; export it again")
    origins = grid.to_patient([(index, 0, 0) for index in range(grid.shape[0])])
    first = slice_grid(grid.shape[1:], origins[0], *grid.steps[1:])
    thickness = abs(float(grid.steps[0] @ first.steps[0]))
    values = {value for _, value in structures}
    is_one_hot = channels > 1 and not names and values in ({1}, {255})
    if not (is_one_hot or names) and len(values) < len(structures):
        message = "its fourth axis holds several label maps, such as phases; save each as a file"
        raise InputError("unsupported", message)
    annotations = []
    for (channel, value), runs in sorted(structures.items()):
        shape = Voxels(runs, first, origins, thickness)
        number = channel + 1 if is_one_hot else value
        annotations.append(
            Annotation(whole, names.get((channel, value), str(number)), shape, number)
        )
    labels = Labels(annotations, [whole], list(names.values()), is_numbered=not names)
    if is_one_hot:
        areas = [0] * channels
        for (channel, _), runs in structures.items():
            areas[channel] = int((runs.ends - runs.starts).sum())
        labels.has_background = starts_with_background(areas, math.prod(grid.shape))
    return labels


def is_default_grid(grid: Grid) -> bool:
    """Return whether the affine is what libraries write when they are given none."""
    return not grid.affine[:3, 3].any() and grid.orientation in ("RAS", "LPS")


def _collect(planes: Iterable[tuple[int, Array]]) -> dict[ChannelValue, Runs]:
    collectors, seen = defaultdict[int, RunCollector](RunCollector), set[int]()
    for channel, plane in planes:
        seen.update(np.unique(collectors[channel].add(plane)).tolist())
        if len(seen) > MOST_VALUES or min(seen, default=0) < -1:
            raise _not_a_mask()
    return {
        (channel, value): runs
        for channel, collector in collectors.items()
        for value, runs in collector.by_value().items()
    }


def _whole(plane: Array) -> Array:
    if plane.dtype.kind != "f":
        return plane
    plane = np.nan_to_num(plane)
    rounded = np.rint(plane)
    if np.abs(plane - rounded).max() > _NEARLY_WHOLE or np.abs(rounded).max() >= 2**31:
        raise _GradedError
    return rounded.astype(np.int32)


def _are_shades(structures: Mapping[ChannelValue, Runs], threshold: float | None) -> bool:
    """Return whether whole numbers are probabilities or a picture's greys, and not classes."""
    values = {value for _, value in structures}
    if threshold and 128 <= max(values, default=0) <= 255:
        return True
    lengths = [(runs.ends - runs.starts).mean() for runs in structures.values()]
    count = sum(len(runs.starts) for runs in structures.values())
    return len(values) > _MOST_SHADES and count > 4 * len(values) and np.median(lengths) < 2


def _above(plane: Array, threshold: float | None) -> Array:
    """Return where probabilities reach the threshold. Bytes are such only if one is given."""
    most = 1 if plane.dtype.kind == "f" else 255 if threshold else 0
    if (plane < -_NEARLY_WHOLE).any() or (plane > most + _NEARLY_WHOLE).any():
        raise _not_a_mask()
    return (plane >= (threshold or 0.5) * most).view(np.uint8) if most else plane


def _not_a_mask() -> InputError:
    message = "its values are an image's and not classes; probabilities to 255 need --threshold"
    return InputError("not-a-label", message)


def starts_with_background(areas: Sequence[int], whole: int) -> bool:
    """Return whether the first channel has most of `whole`, and the others have just the rest.

    `areas` counts each channel's pixels. A threshold leaves some to no channel, or to two.
    """
    return len(areas) > 1 and areas[0] > whole / 2 and 0.9 * whole <= sum(areas) <= 1.1 * whole
