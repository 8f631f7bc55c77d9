"""A worker's part: from the shapes of an image or a stack to its mask files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, lru_cache

import msgspec
import numpy as np
from msgspec.structs import replace

from medprep import formats
from medprep.codes import IN_THE_WAY
from medprep.errors import InputError
from medprep.file_formats import FORMATS
from medprep.formats.volumes import Volume
from medprep.imaging.frame import Array
from medprep.imaging.grid import Turn
from medprep.imaging.placement import Placement
from medprep.imaging.stack_geometry import StackGeometry
from medprep.labels.linking.tree import LabelTree, StoredShape
from medprep.labels.mask_files import VOLUME_FORMAT, encode_mask_file
from medprep.labels.masks.draw import Extent, MaskFailure, ShapeError, Style, draw_mask, measure
from medprep.labels.runs.codec import Size, check_size
from medprep.labels.shapes.canvas import Canvas, Region, Shape
from medprep.labels.shapes.layered import Coverage, OnStack
from medprep.labels.shapes.stack_canvases import slice_canvases, source_canvases
from medprep.runner import heartbeat
from medprep.store.tasks import Maker
from medprep.store.writer import Writer

Shapes = list[list[Shape | None]]
"""For each class, its shapes. None is an empty one."""
Slices = Iterator[tuple[Array | None, list[Extent]]]
"""Each slice's mask, or None for a blank one, with the extent of each of its classes."""

_EMPTY = MaskFailure("empty", "left out by --skip-empty")


class MaskWork(msgspec.Struct, gc=False):
    """All that the files of an image or a stack are made from."""

    classes: list[str]
    shapes: Shapes
    """Of the image, or of the whole stack."""
    folders: list[str]
    """For each class, or one for all where they share files."""
    names: list[str]
    """For each slice, or one for a volume."""
    size: Size | None = None
    placement: Placement | None = None
    stack: bytes = b""
    """Its `StackGeometry`, encoded."""
    by_frame: dict[int, Shapes] | None = None
    """Shapes that lie on single source frames of the stack."""

    def file_name(self, format: str, place: int, index: int) -> str:
        """Return the path under `masks/` of a class's slice."""
        folder, name = self.folders[place % len(self.folders)], self.names[index % len(self.names)]
        return f"{folder}{name}.{FORMATS[format].extension}"

    def file_names(self, format: str, place: int) -> list[str]:
        """Return the paths, after the prefix, of all files of a class."""
        return [f"masks/{self.file_name(format, place, n)}" for n in range(len(self.names))]

    def geometry(self) -> StackGeometry:
        return msgspec.msgpack.decode(self.stack, type=StackGeometry)


class Drawn(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What a `MaskWork` gave. Release 0.1 stored the same, and filled in the last three fields."""

    extents: list[Extent]
    """Slice after slice, each with all its classes."""
    size: int = 0
    digest: str = ""
    failure: MaskFailure | None = None


@dataclass
class MaskMaker(Maker[MaskWork, Drawn]):
    style: Style
    tree: LabelTree | None = None
    result_type = Drawn

    def make(self, item: MaskWork, writer: Writer) -> Drawn:
        work, geometry = self._with_shapes(item), item.geometry() if item.stack else None
        sources = source_canvases(geometry) if geometry else []
        if geometry:
            canvases = slice_canvases(geometry, sources)
        else:
            assert work.size
            canvases = [Canvas(work.size, work.placement)]
        everything = range(len(work.classes))
        by_class: list[Sequence[Extent]] = []
        for places in [everything] if self.style.shares_files else [[n] for n in everything]:
            by_class += zip(*self._write(work, places, canvases, geometry, writer), strict=True)
        if sources:
            coverage, pairs = Coverage(sources), zip(by_class, work.shapes, strict=True)
            by_class = [_with_losses(extents, shapes, coverage) for extents, shapes in pairs]
        return Drawn([extent for extents in zip(*by_class, strict=True) for extent in extents])

    def _write(
        self,
        work: MaskWork,
        places: Sequence[int],
        canvases: Sequence[Canvas],
        geometry: StackGeometry | None,
        writer: Writer,
    ) -> list[list[Extent]]:
        """Write the files that the classes at `places` share, and return each slice's extents."""
        classes = [work.classes[place] for place in places]
        slices = self._draw(work, places, canvases)
        sizes = [canvas.size for canvas in canvases]
        if geometry and geometry.turn:
            slices = _turned(self.style, slices, canvases, geometry.turn, classes)
            sizes = [geometry.shape[1:]] * geometry.shape[0]
        names = work.file_names(self.style.format, places[0])
        try:
            if geometry and self.style.format == VOLUME_FORMAT:
                return self._write_volume(slices, geometry, names[0], writer)
            return self._write_images(slices, sizes, names, writer)
        except InputError as error:
            for name in writer.written.intersection(names):
                writer.remove(name)
            cell = error.cell if isinstance(error, ShapeError) else None
            failed = Extent(failure=MaskFailure(error.reason, error.message, cell))
            return [[failed] * len(places)] * len(sizes)

    def _with_shapes(self, work: MaskWork) -> MaskWork:
        """Return the work with the shapes themselves in place of stored ones."""
        if (tree := self.tree) is None:
            return work
        read = cache(lambda name: tree.read(tree.files[name]))

        def load(shapes: Shapes) -> Shapes:
            return [
                [s.load(read) if isinstance(s, StoredShape) else s for s in own] for own in shapes
            ]

        by_frame = {index: load(own) for index, own in (work.by_frame or {}).items()}
        return replace(work, shapes=load(work.shapes), by_frame=by_frame)

    def _draw(self, work: MaskWork, places: Sequence[int], canvases: Sequence[Canvas]) -> Slices:
        classes = [work.classes[place] for place in places]
        shapes, by_frame = work.shapes, work.by_frame or {}
        last_source = None
        for canvas in canvases:
            more = by_frame.get(canvas.source_slice)
            own = [shapes[place] + more[place] if more else shapes[place] for place in places]
            try:
                mask, extents = draw_mask(self.style, canvas, classes, own)
            except ShapeError as error:
                where = f"source slice {canvas.source_slice}: " if more else ""
                raise ShapeError(error.reason, where + error.message, error.cell) from None
            if canvas.source_slice == last_source:  # shown twice, it loses its pixels once
                for extent in extents:
                    extent.cropped = 0
            last_source = canvas.source_slice
            yield mask, extents
            heartbeat.beat()

    def _write_images(
        self, slices: Slices, sizes: Sequence[Size], names: Sequence[str], writer: Writer
    ) -> list[list[Extent]]:
        style, found = self.style, []
        for (mask, extents), size, name in zip(slices, sizes, names, strict=True):
            failure = _EMPTY if mask is None and style.skip_empty else None
            try:
                if mask is not None:
                    writer.write(name, encode_mask_file(mask, style.format))
                elif not failure:
                    writer.write(name, _blank_file(style.shape(size), style.dtype, style.format))
            except InputError as error:
                if error.reason != IN_THE_WAY:
                    raise
                failure = MaskFailure(error.reason, error.message)
            found.append([Extent(failure=failure)] * len(extents) if failure else extents)
        return found

    def _write_volume(
        self, slices: Slices, geometry: StackGeometry, name: str, writer: Writer
    ) -> list[list[Extent]]:
        if len({(one.rows, one.columns) for one in geometry.slices}) > 1:
            raise InputError("wrong-size", "its slices differ in size; convert with --size")
        style, found, is_blank = self.style, [], True
        shape = style.shape(geometry.shape[1:])
        volume = Volume([one.plane for one in geometry.slices], geometry.grid, shape, style.dtype)
        with writer.building(name) as path:
            with closing(formats.open_writer(style.format, path, volume)) as file:
                blank = file.pack(np.zeros(shape, style.dtype))
                for mask, extents in slices:
                    file.append(blank if mask is None else file.pack(mask))
                    found.append(extents)
                    is_blank &= mask is None
            if is_blank and style.skip_empty:
                raise InputError(_EMPTY.reason, _EMPTY.message)
        return found


@lru_cache(maxsize=32)
def _blank_file(shape: tuple[int, ...], dtype: str, format: str) -> bytes:
    """Most masks are empty, and all of one size are the same bytes."""
    return encode_mask_file(np.zeros(shape, dtype), format)


def _turned(
    style: Style, slices: Slices, canvases: Sequence[Canvas], turn: Turn, classes: Sequence[str]
) -> Slices:
    """Yield the slices of the volume whose axes `--orient` exchanged. The first has the losses."""
    shape = style.shape(canvases[0].size)
    check_size((len(canvases), int(np.prod(shape))))
    volume, totals = np.zeros((len(canvases), *shape), style.dtype), [Extent() for _ in classes]
    for index, (mask, extents) in enumerate(slices):
        if mask is not None:
            volume[index] = mask
        for total, extent in zip(totals, extents, strict=True):
            total.covered += extent.covered
            total.cropped += extent.cropped
            total.instances = max(total.instances, extent.instances)
            total.notes = tuple(dict.fromkeys(total.notes + extent.notes))
    for index, mask in enumerate(turn.apply(volume)):
        extents = [Extent(instances=total.instances) for total in totals] if index else totals
        if not mask.any():
            yield None, extents
            continue
        mask = np.ascontiguousarray(mask)
        for name, extent in zip(classes, extents, strict=True):
            plane = mask[..., style.numbers[name]] if mask.ndim == 3 else mask
            is_class = plane == style.numbers[name] if style.layout == "labels" else plane != 0
            measure(Region(0, 0, is_class), extent)
        yield mask, extents


def _with_losses(
    extents: Sequence[Extent], shapes: Iterable[Shape | None], coverage: Coverage
) -> list[Extent]:
    """Return a class's extents, the first with what the whole stack lost of its shapes."""
    outside, first = Counter[str](), extents[0]
    placed = [shape for shape in shapes if isinstance(shape, OnStack)]
    for shape in placed:
        outside[shape.shape.unit] += shape.count_outside(coverage)
    is_gone = placed and not any(e.pixels or e.failure or "vanished" in e.notes for e in extents)
    notes = (*first.notes, "vanished") if is_gone and not outside.total() else first.notes
    return [replace(first, outside=dict(+outside) or None, notes=notes), *extents[1:]]
