"""The worker's part: from one stack's predictions to its segmentation file."""

import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from medprep import formats
from medprep.errors import InputError, import_extra
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.imaging.resample import resample
from medprep.imaging.stack_geometry import StackGeometry
from medprep.labels.predictions.reading import Prediction, PredictionReader, class_names
from medprep.labels.seg.sources import read_sources
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner import heartbeat
from medprep.sources.tree import Source, Tree
from medprep.store.tasks import Maker
from medprep.store.writer import Writer

_MOST_VALUE = 65_535
_MOST_VOXELS = 1 << 31


@dataclass
class StackPredictions:
    """What was predicted for one stack: masks for its slices, or else a label volume."""

    classes: dict[int, str]
    """By their values in a label map. Empty if the files' own values are their names."""
    by_slice: list[tuple[int, Prediction]] = field(default_factory=list)
    volume: str = ""
    problem: InputError | None = None

    @property
    def paths(self) -> list[str]:
        paths = (self.volume, *(prediction.path for _, prediction in self.by_slice))
        return list(filter(None, dict.fromkeys(paths)))


class Order(NamedTuple):
    name: str  # of the file, after the prefix
    geometry: StackGeometry
    predictions: StackPredictions
    sources: Mapping[str, Source]


class Written(Struct):
    classes: dict[int, str]  # by segment number, or by value in a NIfTI file
    voxels: int
    notes: dict[str, str]  # each code with its details, if it has any


@dataclass
class SegMaker(Maker[Order, Written]):
    reader: PredictionReader
    tree: Tree | None  # None for NIfTI, which refers to no source
    pseudonyms: Pseudonyms | None

    result_type = Written

    def make(self, item: Order, writer: Writer) -> Written:
        geometry, predictions, notes = item.geometry, item.predictions, dict[str, str]()
        if predictions.volume:
            labels, classes = self._read_volume(predictions, geometry)
            layers = [labels]
        else:
            layers, classes = self._paint(predictions, geometry, notes)
            layers = [geometry.to_source(layer) for layer in layers]
        classes = dict(sorted((classes or {1: "1"}).items()))
        flat = layers[0] if len(layers) == 1 else np.maximum.reduce(layers)
        if self.tree is None:
            if lost := sum(map(np.count_nonzero, layers)) - np.count_nonzero(flat):
                notes["overlap"] = f"{lost:,} voxels went to a later class"
            flat = flat.astype(np.min_scalar_type(max(classes)), copy=False)
            with writer.building(item.name) as scratch:
                formats.write_volume("nifti", scratch, flat, geometry.source_grid)
            return Written(classes, int(np.count_nonzero(flat)), notes)

        from medprep.labels.seg.writer import encode_seg  # needs the extra `labels`

        sources = read_sources(self.tree, item.sources, geometry, self.pseudonyms)
        names = [name or "mask" for name in classes.values()]
        seg = encode_seg(sources, _segments(layers, list(classes)), names, self._created(item))
        writer.write(item.name, seg.data)
        notes |= {"made-up": ", ".join(seg.made_up)} if seg.made_up else {}
        return Written(dict(enumerate(names, 1)), int(np.count_nonzero(flat)), notes)

    def _paint(
        self, predictions: StackPredictions, geometry: StackGeometry, notes: dict[str, str]
    ) -> tuple[list[Array], dict[int, str]]:
        """Return label maps on the converted slices, and their classes.

        There are as many maps as overlapping classes need, so memory follows the overlap and not
        the number of classes.
        """
        values = {name: value for value, name in predictions.classes.items()}
        dtype = np.min_scalar_type(max(predictions.classes, default=_MOST_VALUE))
        layers: list[Array] = [np.zeros(geometry.shape, dtype)]
        for index, name, pixels in self._planes(predictions, geometry, notes):
            if name not in values:
                values[name] = _checked(int(name))
            free = next((layer for layer in layers if not layer[index][pixels].any()), None)
            if free is None:
                layers.append(free := np.zeros(geometry.shape, dtype))
            free[index][pixels] = values[name]
        if missing := len(geometry.slices) - len({index for index, _ in predictions.by_slice}):
            notes["partial"] = f"{missing:,} of {len(geometry.slices):,} slices have no prediction"
        return layers, {value: name for name, value in values.items()}

    def _planes(
        self, predictions: StackPredictions, geometry: StackGeometry, notes: dict[str, str]
    ) -> Iterator[tuple[int, str, Array]]:
        for index, prediction in sorted(predictions.by_slice, key=lambda pair: pair[1].path):
            if not prediction.path:  # an empty mask
                continue
            heartbeat.beat()
            try:
                masks, was_resized = self.reader.read(prediction)
                if masks.shape[:2] != geometry.shape[1:]:
                    raise InputError("wrong-size", "it is not sized as its stack's slices are")
                notes |= {"resized": ""} if was_resized else {}
                for name, plane in self.reader.planes(masks, prediction):
                    yield index, name, plane != 0
            except InputError as error:
                raise InputError(error.reason, f"{prediction.path}: {error}") from error

    def _read_volume(
        self, predictions: StackPredictions, geometry: StackGeometry
    ) -> tuple[Array, dict[int, str]]:
        """Return a label volume on the source frames, and its classes."""
        volume, grid = read_label_volume(self.reader.disk.locate(predictions.volume))
        if self.reader.threshold is not None:
            volume = volume > self.reader.threshold
        classes = class_names(volume, predictions.classes)
        volume = volume.astype(np.min_scalar_type(_checked(max(classes, default=1))), copy=False)
        own = geometry.grid
        if volume.shape == geometry.shape and not (grid and own and not grid.matches(own)):
            return geometry.to_source(volume), classes
        frames = [frame.grid for frame in geometry.frames]
        if grid is None or None in frames:
            shapes = f"{volume.shape[::-1]}, and its stack {geometry.shape[::-1]}"
            raise InputError("wrong-size", f"its shape is {shapes}; no affine relates them")
        labels = np.concatenate([resample(volume, grid, one, labels=True) for one in frames if one])
        if volume.any() and not labels.any():
            raise InputError("wrong-size", "its affine puts all labels off the images of its stack")
        return labels, classes

    def _created(self, item: Order) -> datetime:
        """Return when the predictions were saved, so that they always give the same SEG."""
        disk, paths = self.reader.disk, item.predictions.paths
        if not (disk.is_local and paths):
            return datetime.now()
        return datetime.fromtimestamp(max(os.path.getmtime(disk.locate(path)) for path in paths))


def read_label_volume(path: str) -> tuple[Array, Grid | None]:
    """Return a NIfTI file as `(slices, rows, columns)`, and its grid if it states one."""
    nibabel = import_extra("nibabel", "labels", "NIfTI")
    try:
        image = nibabel.load(path)
        shape = (*image.shape, 1, 1)[:3]
        if math.prod(image.shape) > min(math.prod(shape), _MOST_VOXELS):
            limit = f"three axes and at most {_MOST_VOXELS:,} voxels"
            raise InputError("not-a-mask", f"its shape is {image.shape}; give labels, with {limit}")
        volume = np.asanyarray(image.dataobj).reshape(shape).T
    except (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
    ) as error:
        raise InputError(
            "damaged", f"it cannot be read as NIfTI ({type(error).__name__})"
        ) from error
    if volume.dtype.kind not in "uif" or not np.isfinite(volume).all():
        raise InputError("not-a-mask", "it holds NaN, or values that are not numbers")
    has_affine = (image.header["sform_code"] or image.header["qform_code"]) and abs(
        np.linalg.det(image.affine)
    ) > 0
    return volume, Grid.from_nifti(shape, image.affine) if has_affine else None


def _checked(value: int) -> int:
    if value > _MOST_VALUE:
        raise InputError("too-large", f"it has the label {value:,}; the most is {_MOST_VALUE:,}")
    return value


def _segments(layers: Sequence[Array], values: Sequence[int]) -> Array:
    """Return one map with the classes numbered from 1, or a channel for each if they overlap."""
    numbers = np.zeros(max(values) + 1, np.min_scalar_type(len(values)))
    numbers[values] = range(1, len(values) + 1)
    if len(layers) == 1:
        return np.asarray(numbers[layers[0]])
    # With the classes first, the pages that stay zero are whole, and take no memory.
    channels = np.zeros((len(values), *layers[0].shape), np.uint8)
    for layer in layers:
        for index, labels in enumerate(layer):
            rows, columns = np.nonzero(labels)
            channels[numbers[labels[rows, columns]] - 1, index, rows, columns] = 1
    return np.moveaxis(channels, 0, -1)
