"""NRRD label volumes, and 3D Slicer's `.seg.nrrd` with its names and layers."""

import bz2
import gzip
import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from medprep.errors import InputError, import_extra
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.labels.annotation import Labels, clean_name
from medprep.labels.readers import label_map
from medprep.labels.readers.file import LabelFile

NAME = "NRRD"
_LONGEST_HEADER = 16 << 20
_UNPACKERS: dict[str, Any] = {
    "gzip": gzip.open,
    "gz": gzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}
_SEGMENT_NAME = re.compile(r"Segment([0-9]{1,6})_Name")
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")


def matches(file: LabelFile) -> bool:
    return file.head.startswith(b"NRRD000") or file.is_named(".nrrd")


def read(file: LabelFile) -> Labels:
    """Return an annotation for each segment or value. An axis that is not in space has layers."""
    nrrd = import_extra("nrrd", "labels", "Reading NRRD")
    lines = _header_lines(file.stream())
    # pynrrd drops all but ASCII from a header, so the rest goes through it as hex digits.
    header = nrrd.read_header(
        [_NOT_ASCII.sub(lambda m: b"\1%b\1" % m[0].hex().encode(), line) for line in lines]
    )
    if {"data file", "datafile"} & header.keys():
        raise InputError("unsupported", "its voxels are in another file; save it as one .nrrd")
    sizes = header["sizes"].tolist()
    grid, layer_axis = _grid(header, sizes)
    # A slice is stored whole, with its layers unless they come last.
    block = sizes[: 3 if layer_axis in (0, 1, 2) else 2]
    label_map.check_shape(sizes, math.prod(block))

    def planes() -> Iterator[tuple[int, Array]]:
        stream = file.stream()
        stream.seek(sum(map(len, lines)))
        for index, array in enumerate(_blocks(nrrd, header, stream, tuple(block[::-1]))):
            if layer_axis in (0, 1, 2):
                yield from enumerate(np.moveaxis(array, 2 - layer_axis, 0))
            else:
                yield index // grid.shape[0], array

    names = _names(header, has_layers=layer_axis is not None)
    structures = label_map.volume_structures(file, planes, bool(names))
    is_placed = "space directions" in header and "space origin" in header
    layers = 1 if layer_axis is None else sizes[layer_axis]
    return label_map.label_volume(structures, grid, is_placed, names, layers)


def _header_lines(stream: IO[bytes]) -> list[bytes]:
    lines = [stream.readline(_LONGEST_HEADER)]
    while lines[-1].strip() and stream.tell() < _LONGEST_HEADER:
        lines.append(stream.readline(_LONGEST_HEADER))
    return lines


def _blocks(
    nrrd: Any, header: dict[str, Any], stream: IO[bytes], shape: tuple[int, ...]
) -> Iterator[Array]:
    """Yield the data in blocks of `shape`. pynrrd alone would hold all of it at once."""
    encoding = header["encoding"]
    if encoding not in ("raw", *_UNPACKERS) or any("skip" in k and header[k] for k in header):
        yield from nrrd.read_data(header, io.BytesIO(stream.read())).T.reshape(-1, *shape)
        return
    nothing = header | {"encoding": "raw", "dimension": 1, "sizes": np.array([0])}
    dtype = nrrd.read_data(nothing, io.BytesIO()).dtype
    stream = _UNPACKERS[encoding](stream) if encoding in _UNPACKERS else stream
    for _ in range(math.prod(header["sizes"].tolist()) // math.prod(shape)):
        yield label_map.read_array(stream, dtype, shape)
    stream.read(1)  # at its end, gzip checks what it gave


def _grid(header: dict[str, Any], sizes: list[int]) -> tuple[Grid, int | None]:
    """Return the grid of one layer, and the axis along which layers lie, if any."""
    directions = header.get("space directions", np.eye(len(sizes), 3)[: len(sizes)])
    steps = [np.zeros(3) if d is None else np.nan_to_num(d) for d in directions]
    in_space = [axis for axis, step in enumerate(steps) if step.any()]
    others = [axis for axis in range(len(sizes)) if axis not in in_space]
    if len(in_space) not in (2, 3) or len(others) > 1 or len(steps[in_space[0]]) != 3:
        raise InputError("unsupported", "its axes are not those of a volume in the patient")
    vectors = [steps[axis] for axis in in_space]
    across, down, onward = (*vectors, np.cross(vectors[0], vectors[1]))[:3]
    columns, rows, slices = (*(sizes[axis] for axis in in_space), 1)[:3]
    affine = np.eye(4)
    affine[:3] = np.transpose([onward, down, across, header.get("space origin", np.zeros(3))])
    space = header.get("space", "LPS").upper()
    affine[0] *= -1 if space.startswith("R") else 1
    affine[1] *= -1 if "ANTERIOR" in space or space[1:2] == "A" else 1
    return Grid((slices, rows, columns), affine), others[0] if others else None


def _names(header: dict[str, Any], has_layers: bool) -> dict[label_map.ChannelValue, str]:
    names = {}
    for found in filter(None, map(_SEGMENT_NAME.fullmatch, header)):
        # Before Slicer 4.11 each segment had a layer of its own, and the value 1.
        layer: Any = header.get(f"Segment{found[1]}_Layer", found[1] if has_layers else 0)
        value = header.get(f"Segment{found[1]}_LabelValue", 1)
        parts = header[found[0]].split("\1")
        parts[1::2] = [bytes.fromhex(part).decode(errors="replace") for part in parts[1::2]]
        names[int(layer), int(value)] = clean_name("".join(parts)) or str(value)
    return names
