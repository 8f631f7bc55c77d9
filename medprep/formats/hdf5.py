"""HDF5 stacks: a gzip chunk a slice, compressed here by libdeflate and read by any HDF5."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import cv2
import h5py
import imagecodecs
import numpy as np

from medprep.errors import UsageError
from medprep.formats.volumes import Volume
from medprep.imaging.frame import Array
from medprep.imaging.planes import have_one_orientation

FORMAT_VERSION = 1


class Hdf5Writer:
    def __init__(self, path: Path, volume: Volume) -> None:
        self._dtype = np.dtype(volume.dtype)
        # Shuffled, wide values beat zlib's default at libdeflate's fastest level. Bytes need more.
        self._level = 1 if self._dtype.itemsize > 1 else 4
        self._written = 0
        self._open = ExitStack()
        file = self._open.enter_context(_creating(path))
        shape = volume.slice_shape
        self._image = file.create_dataset(
            "image",
            (len(volume.planes), *shape),
            self._dtype,
            chunks=(1, *shape),
            compression="gzip",
            shuffle=self._dtype.itemsize > 1,
        )
        file["sop_uid"] = np.array(volume.sop_uids, h5py.string_dtype())
        file["frame"] = np.array(volume.frames, np.int32)
        file.attrs.update({**volume.distinction, **volume.attributes})
        _write_geometry(file, volume)
        file.attrs["format_version"] = FORMAT_VERSION

    def pack(self, array: Array) -> list[bytes]:
        # A direct chunk is checked by nothing, so the cast here is what keeps it right.
        words = np.ascontiguousarray(array, self._dtype).reshape(1, -1, 1).view(np.uint8)
        shuffled = np.concatenate(cv2.split(words)) if self._dtype.itemsize > 1 else words
        return [imagecodecs.deflate_encode(shuffled.data, self._level)]

    def append(self, packed: list[bytes]) -> None:
        corner = (self._written,) + (0,) * (self._image.ndim - 1)
        self._image.id.write_direct_chunk(corner, packed[0])
        self._written += 1

    def close(self) -> None:
        self._open.close()


def _write_geometry(file: Any, volume: Volume) -> None:
    """What is unknown, or not the same for all slices, is NaN."""
    planes = volume.planes
    file["position"] = np.array([plane.position or [np.nan] * 3 for plane in planes], float)
    orientations = np.array([plane.orientation or [np.nan] * 6 for plane in planes], float)
    if not have_one_orientation(planes):
        file["orientation"] = orientations
    file.attrs["orientation"] = [np.nan] * 6 if "orientation" in file else orientations[0]
    file.attrs["spacing"] = volume.spacing
    if volume.grid:
        file.attrs["affine"] = volume.grid.nifti_affine


def read(file: IO[bytes], stack: str, index: int | None) -> Array:
    with h5py.File(file) as root:
        group = root if "orientation" in root.attrs else root[stack]
        if group.attrs["format_version"] > FORMAT_VERSION:
            raise UsageError("This HDF5 file was written by a newer medprep. Upgrade to read it.")
        return np.asarray(group["image"][() if index is None else index])


@contextmanager
def creating_single_file(path: Path) -> Iterator[Any]:
    """Give the root of a new file, which is to have a group for each stack."""
    with _creating(path) as root:
        root.attrs["format_version"] = FORMAT_VERSION
        yield root


def copy_stacks(file: IO[bytes], stacks: Iterable[str], root: Any) -> list[str]:
    """Copy stacks, chunk for chunk, from a file of one or of many. Return those that it lacks."""
    absent = []
    with h5py.File(file) as source:
        for name in stacks:
            group = source if "orientation" in source.attrs else source.get(name)
            if group is None:
                absent.append(name)
                continue
            target = root.require_group(name)
            target.attrs.update(group.attrs)
            for member in (m for m in group if isinstance(group[m], h5py.Dataset)):
                group.copy(member, target)
    return absent


class _DeferredErrorFile:
    """A file that keeps a failed write to itself, since HDF5 cannot close a file after one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: memoryview) -> int:
        self._try(self._write_all, memoryview(data))
        return len(data)

    def truncate(self, size: int) -> None:
        self._try(self._file.truncate, size)

    def _write_all(self, rest: memoryview) -> None:
        while rest:
            if not (written := self._file.write(rest)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            rest = rest[written:]

    def _try(self, action: Any, argument: object) -> None:
        try:
            if not self.error:
                action(argument)
        except OSError as error:
            self.error = error


@contextmanager
def _creating(path: Path) -> Iterator[Any]:
    """Through a Python file, which also takes no HDF5 lock: those fail on some NFS."""
    with path.open("w+b", buffering=0) as raw:
        file = _DeferredErrorFile(raw)
        try:
            with h5py.File(file, "w") as root:
                yield root
        finally:
            if file.error:
                raise file.error


open_writer = Hdf5Writer
