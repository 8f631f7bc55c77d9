"""A worker's part: from the cells of one mask file to that file."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from medprep.errors import InputError
from medprep.imaging.placement import Placement
from medprep.labels.mask_files import encode_mask_file
from medprep.labels.runs.codec import Runs, Size, check_size, paint, read_runs
from medprep.labels.runs.dialects import Dialect
from medprep.runner.job import Job, Loss
from medprep.store.destination import Destination, digest

Array = NDArray[Any]

_EXCEL_CELL = 32_767  # characters; Excel silently drops the rest


class Work(msgspec.Struct, array_like=True, gc=False):
    """All that one file is made from."""

    name: str
    size: Size
    placement: Placement | None
    cells: list[list[str]]
    """For each class of the file, the text of its cells."""


class Extent(msgspec.Struct, array_like=True, gc=False):
    """What a file holds of one class."""

    pixels: int = 0
    box: tuple[int, int, int, int] | None = None
    notes: tuple[str, ...] = ()
    lost: int = 0
    """Source pixels that a later class or instance covers."""
    instances: int = 0


class Failure(msgspec.Struct, array_like=True, gc=False):
    reason: str
    message: str
    cell: tuple[int, int] | None = None
    """Its place in `Work.cells`, which holds when lines are added above it."""


class Made(msgspec.Struct, array_like=True, gc=False):
    extents: list[Extent] = []
    size: int = 0
    digest: str = ""
    failure: Failure | None = None


@dataclass(frozen=True)
class Style:
    """The settings that all files share."""

    dialect: Dialect
    layout: str
    format: str
    skip_empty: bool
    values: tuple[int, ...] = ()
    """For `labels`: each class's."""


class _BadCellError(Exception):
    """Carries a `Failure`."""


@dataclass
class Render(Job[Work, Made]):
    style: Style
    destination: Destination | None
    """None for a dry run."""

    def run(self, item: Work) -> Made:
        try:
            made, data = self._make(item)
            if self.destination and data:
                self.destination.disk.write(self.destination.path(f"masks/{item.name}"), data)
            return made
        except _BadCellError as error:
            return Made(failure=error.args[0])
        except InputError as error:
            return Made(failure=Failure(error.reason, error.message))
        except MemoryError:
            return Made(failure=Failure("crashed", "it needs more memory; give fewer --jobs"))

    def finish(self) -> None:
        if self.destination:
            self.destination.disk.flush()

    def recover(self, item: Work, loss: Loss) -> Made:
        return Made(failure=Failure(loss.reason, loss.message))

    def _make(self, work: Work) -> tuple[Made, bytes]:
        style, classes = self.style, len(work.cells)
        check_size(work.size)
        size = work.placement[:2] if work.placement else work.size
        check_size(size, classes if style.layout == "channels" else 1)
        runs = [self._read(work, place) if any(c) else [] for place, c in enumerate(work.cells)]
        if not any(runs):
            if style.skip_empty:
                return Made(failure=Failure("empty", "left out by --skip-empty")), b""
            data, checksum = _empty_file(style, size, classes)
            return Made([Extent() for _ in runs], len(data), checksum), data
        draw = _draw_numbered if style.layout in ("labels", "instances") else _draw_planes
        mask, extents = draw(style, work, runs)
        for extent, cells, texts in zip(extents, runs, work.cells, strict=True):
            extent.notes = _notes(extent, cells, texts)
        data = encode_mask_file(mask, style.format)
        return Made(extents, len(data), digest(data)), data

    def _read(self, work: Work, place: int) -> list[Runs]:
        """The runs of each of a class's cells that has any."""
        cells = []
        for number, text in enumerate(work.cells[place]):
            try:
                cells += [read_runs(text, work.size, self.style.dialect)] if text else []
            except InputError as error:
                raise _BadCellError(Failure(error.reason, error.message, (place, number))) from None
        return [runs for runs in cells if len(runs.starts)]


@lru_cache(maxsize=32)
def _empty_file(style: Style, size: Size, classes: int) -> tuple[bytes, str]:
    """Most masks of most tables are empty, and all of one size are the same bytes."""
    shape = (*size, *_channel_axis(style, classes))
    data = encode_mask_file(np.zeros(shape, _dtype(style)), style.format)
    return data, digest(data)


def _draw_planes(style: Style, work: Work, runs: list[list[Runs]]) -> tuple[Array, list[Extent]]:
    """`binary` and `channels`."""
    planes = [_move(paint(_union(r), work.size, style.dialect.order), work) for r in runs]
    extents, mask = list(map(_measure, planes)), planes[0]
    if axis := _channel_axis(style, len(planes)):
        mask = np.zeros((*mask.shape, *axis), np.uint8)
        for channel, plane in enumerate(planes):
            mask[..., channel] = plane
    if style.format == "png":
        mask *= 255
    return mask, extents


def _draw_numbered(style: Style, work: Work, runs: list[list[Runs]]) -> tuple[Array, list[Extent]]:
    """`labels` numbers classes, and `instances` the cells of one class. The last drawn wins."""
    if is_labels := style.layout == "labels":
        shapes = list(zip(style.values, map(_union, runs), strict=True))
    elif len(runs[0]) > np.iinfo(np.uint16).max:
        raise InputError("too-large", "it has over 65,535 instances; use another --layout")
    else:
        shapes = list(enumerate(map(Runs.merged, runs[0]), 1))
    height, width = work.size
    scan = np.zeros(height * width, _dtype(style))
    for value, shape in shapes:
        if len(shape.starts):
            first, span = shape.starts[0], int(shape.ends[-1] - shape.starts[0])
            within = paint(Runs(shape.starts - first, shape.ends - first), (1, span), "row")
            np.copyto(scan[first : first + span], value, where=within[0].view(bool))
    whole = (
        scan.reshape(height, width) if style.dialect.order == "row" else scan.reshape(-1, height).T
    )
    mask = _move(whole, work)
    if not is_labels:
        extent = _measure(mask)
        extent.lost = sum(_area(shape) for _, shape in shapes) - int(np.count_nonzero(scan))
        extent.instances = len(shapes)
        return mask, [extent]
    extents = []
    for value, shape in shapes:
        extents.append(_measure(mask == value) if len(shape.starts) else Extent())
        if len(shape.starts):
            extents[-1].lost = _area(shape) - int(np.count_nonzero(scan == value))
    return mask, extents


def _notes(extent: Extent, cells: list[Runs], texts: list[str]) -> tuple[str, ...]:
    holds = {
        "unordered-runs": not all(runs.rise for runs in cells),
        "maybe-cut": any(len(text) in (_EXCEL_CELL - 1, _EXCEL_CELL) for text in texts),
        "overlap": extent.lost,
        "vanished": cells and not extent.pixels,
    }
    return tuple(note for note, held in holds.items() if held)


def _channel_axis(style: Style, classes: int) -> tuple[int, ...]:
    if style.layout != "channels":
        return ()
    if style.format == "png":
        return (3,) if classes > 1 else ()
    return (classes,)


def _dtype(style: Style) -> type[np.integer[Any]]:
    is_deep = style.layout == "instances" or max(style.values, default=0) > 255
    return np.uint16 if is_deep else np.uint8


def _union(cells: list[Runs]) -> Runs:
    if len(cells) == 1:
        return cells[0].merged()
    edges = np.concatenate([np.empty((2, 0), np.int64), *cells], axis=1)
    return Runs(edges[0], edges[1]).merged()


def _area(runs: Runs) -> int:
    return int((runs.ends - runs.starts).sum())


def _move(mask: Array, work: Work) -> Array:
    if work.placement is None:
        return mask
    from medprep.imaging.resample import move_mask  # loads OpenCV, which most runs never need

    return move_mask(mask, work.placement)


def _measure(mask: Array) -> Extent:
    rows = np.flatnonzero(mask.max(axis=1))
    if not len(rows):
        return Extent()
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.max(axis=0))
    box = int(rows[0]), int(columns[0]), int(rows[-1]), int(columns[-1])
    return Extent(int(np.count_nonzero(band)), box)
