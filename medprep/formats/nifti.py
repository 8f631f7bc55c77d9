"""NIfTI-1 stacks, gzipped a slice at a time. The axes are column, row, slice and channel."""

import gzip
import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np

from medprep.errors import InputError, import_extra
from medprep.formats.volumes import Volume
from medprep.imaging.frame import Array

_DATA_OFFSET = 352
_LONGEST_DESCRIPTION = 79
_LONGEST_SIDE = 32_767  # the header counts in 16 bits


class NiftiWriter:
    def __init__(self, path: Path, volume: Volume) -> None:
        self._dtype = np.dtype(volume.dtype)
        header = _header(volume).binaryblock.ljust(_DATA_OFFSET, b"\0")
        # Channels lie one after another in the file, so all but the first wait in scratch files.
        later = range(math.prod(volume.slice_shape[2:]) - 1)
        self._files: list[IO[bytes]] = [path.open("wb")]
        self._files += [tempfile.TemporaryFile(dir=path.parent) for _ in later]  # noqa: SIM115
        self._files[0].write(_gzip_member(header))

    def pack(self, array: Array) -> list[bytes]:
        channels = np.moveaxis(np.atleast_3d(array), 2, 0)
        return [_gzip_member(np.ascontiguousarray(one, self._dtype).data) for one in channels]

    def append(self, packed: list[bytes]) -> None:
        for file, data in zip(self._files, packed, strict=True):
            file.write(data)

    def close(self) -> None:
        with self._files[0] as first:
            for file in self._files[1:]:
                with file:
                    file.seek(0)
                    shutil.copyfileobj(file, first)


def read(file: IO[bytes], stack: str, index: int | None) -> Array:
    with gzip.GzipFile(fileobj=file) as stream:
        data = _nibabel().Nifti1Image.from_stream(stream).dataobj
        if index is None:
            return np.ascontiguousarray(np.swapaxes(np.asarray(data), 0, 2))
        return np.ascontiguousarray(np.swapaxes(data[:, :, index], 0, 1))


def _header(volume: Volume) -> Any:
    header, grid = _nibabel().Nifti1Header(), volume.grid
    rows, columns, *channels = volume.slice_shape
    shape = (columns, rows, len(volume.planes), *channels)
    if max(shape) > _LONGEST_SIDE:
        raise InputError(
            "too-large",
            f"its volume has a side of {max(shape):,}, and NIfTI holds at most "
            f"{_LONGEST_SIDE:,}; use -f h5, --size or --depth",
        )
    header.set_data_dtype(volume.dtype)
    header.set_data_shape(shape)
    header["vox_offset"], header["scl_slope"], header["scl_inter"] = _DATA_OFFSET, 1, 0
    header["descrip"] = _description(volume.distinction)
    if volume.planes[0].spacing:
        header.set_xyzt_units("mm")
    if grid is None:
        header["pixdim"][1:4] = np.nan_to_num(volume.spacing[::-1], nan=1)
        return header
    header.set_sform(grid.nifti_affine, "scanner")
    # A quaternion cannot hold shear, so with tilt it is marked as not to be used.
    header.set_qform(grid.nifti_affine, "scanner" if grid.is_square else 0)
    return header


def _description(distinction: Mapping[str, str]) -> bytes:
    """Return as many whole `name=value` pairs as the header has room for."""
    pairs: list[bytes] = []
    for pair in (f"{name}={value}".encode() for name, value in distinction.items()):
        if len(b";".join([*pairs, pair])) <= _LONGEST_DESCRIPTION:
            pairs.append(pair)
    return b";".join(pairs)


def _gzip_member(data: bytes | memoryview) -> bytes:
    return bytes(imagecodecs.gzip_encode(memoryview(data).cast("B"), 1))


def _nibabel() -> Any:
    return import_extra("nibabel", "nifti", "NIfTI")


open_writer = NiftiWriter
