"""Reads and writes the formats of `medprep.file_formats`, with a module for each.

A frame format's module has `encode` and `decode`; a stack format's has `open_writer` and `read`.
Each is imported when it is first used.
"""

from __future__ import annotations

from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medprep.errors import UsageError
from medprep.file_formats import FORMATS

if TYPE_CHECKING:
    from medprep.formats.volumes import Volume, VolumeWriter
    from medprep.imaging.frame import Array
    from medprep.imaging.grid import Grid
    from medprep.recipe import Recipe
    from medprep.store.disk import Disk


def encode(array: Array, format: str, recipe: Recipe | None = None) -> bytes:
    """Return the file that holds `array`. Pictures are grey or RGB; `recipe` sets their quality."""
    data: bytes = _module(format).encode(array, recipe)
    return data


def decode(data: bytes, format: str) -> Array:
    """Return the array in a frame's file, with colour as RGB."""
    array: Array = _module(format).decode(data)
    return array


def open_writer(format: str, path: Path, volume: Volume) -> VolumeWriter:
    """Begin a stack's file, which then takes one slice at a time."""
    writer: VolumeWriter = _module(format).open_writer(path, volume)
    return writer


def write_volume(format: str, path: Path, array: Array, grid: Grid | None) -> None:
    """Write a whole `(slices, rows, columns[, channels])` array that lies on `grid`."""
    from medprep.formats.volumes import Volume

    with closing(open_writer(format, path, Volume.on(grid, array.shape, array.dtype))) as writer:
        for one in array:
            writer.append(writer.pack(one))


def read_volume(disk: Disk, path: str, format: str, stack: str, index: int | None = None) -> Array:
    """Return a stack as `(slices, rows, columns[, channels])`, or only its slice `index`."""
    try:
        with disk.open(path) as file:
            array: Array = _module(format).read(file, stack, index)
            return array
    except (OSError, EOFError, KeyError, IndexError) as error:
        raise UsageError(
            f"Cannot read {disk.locate(path)}: {error}. Run `medprep verify`, then convert again."
        ) from error


@cache
def _module(format: str) -> Any:
    return import_module(f"{__name__}.{FORMATS[format].module}")
