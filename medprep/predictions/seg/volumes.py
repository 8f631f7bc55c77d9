"""Reads a model's label volume onto a stack's source frames, and writes one that lies on them."""

import math
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np

from medprep import formats
from medprep.errors import InputError, import_extra
from medprep.formats.volumes import Volume
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.imaging.resample import resample
from medprep.imaging.stack_geometry import StackGeometry
from medprep.labels import MOST_LABEL, is_default_grid, read_affine
from medprep.predictions.reading import class_names

_MOST_VOXELS = 1 << 31


def checked_label(value: int) -> int:
    if value > MOST_LABEL:
        raise InputError("too-large", f"it has the label {value:,}; the most is {MOST_LABEL:,}")
    return value


def read_label_volume(
    path: str, geometry: StackGeometry, named: dict[int, str], threshold: float | None
) -> tuple[Array, dict[int, str], dict[str, str]]:
    """Return a NIfTI file's labels as `(frames, rows, columns)`, each value's class, and notes."""
    volume, grid = _read_nifti(path)
    if threshold is not None:
        if volume.dtype.kind != "f" and threshold < 1 < volume.max():
            message = f"it holds 0 to {volume.max()}; give --threshold in those units"
            raise InputError("not-binary", message)
        volume = volume > threshold
    classes = class_names(volume, named)
    volume = volume.astype(np.min_scalar_type(checked_label(max(classes, default=1))), copy=False)
    if grid and _is_unplaced(grid, geometry):
        grid = None
    converted = geometry.grid
    if volume.shape == geometry.shape and not (grid and converted and not grid.matches(converted)):
        notes = {"assumed-grid": ""} if converted and not grid else {}
        return geometry.to_source(volume), classes, notes
    frames = [own for frame in geometry.frames if (own := frame.grid)]
    if grid is None or len(frames) < len(geometry.frames):
        shapes = f"{volume.shape[::-1]}, and its stack's {geometry.shape[::-1]}"
        raise InputError("wrong-size", f"its shape is {shapes}; no affine relates them")
    labels = np.concatenate([resample(volume, grid, frame, labels=True) for frame in frames])
    if volume.any() and not labels.any():
        raise InputError("wrong-size", "its affine puts all labels off the images of its stack")
    return labels, classes, {}


def write_label_volume(path: Path, labels: Array, geometry: StackGeometry) -> None:
    planes = [frame.plane for frame in geometry.frames]
    volume = Volume(planes, geometry.source_grid, labels.shape[1:], labels.dtype)
    with closing(formats.open_writer("nifti", path, volume)) as writer:
        for one in labels:
            writer.append(writer.pack(one))


def _is_unplaced(grid: Grid, geometry: StackGeometry) -> bool:
    """Return whether the affine is only what a library wrote for want of one, as ITK does."""
    if not is_default_grid(grid) or (geometry.source_grid and grid.matches(geometry.source_grid)):
        return False
    return grid.shape == geometry.shape or np.allclose(grid.spacing, 1)


def _read_nifti(path: str) -> tuple[Array, Grid | None]:
    """Return the voxels as `(slices, rows, columns)`, and their grid if the file states one."""
    nibabel = import_extra("nibabel", "labels", "Reading NIfTI")
    refusals = nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError
    try:
        image = nibabel.load(path)
        shape = (*image.shape, 1, 1)[:3]
        if not 0 < math.prod(image.shape) <= min(math.prod(shape), _MOST_VOXELS):
            limit = f"three axes and at most {_MOST_VOXELS:,} voxels"
            raise InputError("not-a-mask", f"its shape is {image.shape}; give labels with {limit}")
        volume = np.asanyarray(image.dataobj).reshape(shape).T
    except (OSError, EOFError, ValueError, zlib.error, *refusals) as error:
        cause = type(error).__name__  # nibabel's message would repeat the file's name
        raise InputError("damaged", f"it cannot be read as NIfTI ({cause})") from error
    if volume.dtype.kind not in "uif" or not np.isfinite([volume.min(), volume.max()]).all():
        raise InputError("not-a-mask", "it holds NaN, or values that are not numbers")
    affine, is_stated = read_affine(image.header)
    # The identity is what people pass to nibabel when they have no affine at hand.
    if not is_stated or np.array_equal(affine, np.eye(4)):
        return volume, None
    if not abs(np.linalg.det(affine)) > 1e-12:
        raise InputError("damaged", "its affine does not place its voxels")
    return volume, Grid.from_nifti(shape, affine)
