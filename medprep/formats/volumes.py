"""The formats that hold a stack in one file. Writers take one slice at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from medprep.errors import UsageError
from medprep.imaging.frame import Array
from medprep.imaging.sampling import Grid
from medprep.store.disk import Disk


@dataclass(frozen=True)
class Volume:
    """All that is known of a stack's file once its first slice is made."""

    grid: Grid
    slice_shape: tuple[int, ...]
    dtype: Any
    sop_uids: Sequence[str]  # of each slice's nearest source
    frames: Sequence[int]
    attributes: Mapping[str, object]


class VolumeWriter(Protocol):
    def pack(self, array: Array) -> list[bytes]:
        """Compress one slice. Safe from threads."""

    def append(self, packed: list[bytes]) -> None: ...

    def close(self) -> None: ...


def open_writer(format: str, path: Path, volume: Volume) -> VolumeWriter:
    if format == "nifti":
        from medprep.formats.nifti import NiftiWriter

        return NiftiWriter(path, volume)
    from medprep.formats.hdf5 import Hdf5Writer

    return Hdf5Writer(path, volume)


def read_volume(disk: Disk, path: str, format: str, stack: str, index: int | None = None) -> Array:
    """`(slices, rows, columns[, channels])`, or the one slice `index`."""
    try:
        with disk.open(path) as file:
            if format == "nifti":
                from medprep.formats.nifti import read_nifti

                return read_nifti(file, index)
            from medprep.formats.hdf5 import read_hdf5

            return read_hdf5(file, stack, index)
    except (OSError, EOFError, KeyError, IndexError) as error:
        raise UsageError(
            f"Cannot read {disk.locate(path)}: {error}. Run `medprep verify`, then convert again."
        ) from error
