"""From the shapes of one image to its mask, in any layout, and what it holds of each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from medprep.errors import InputError
from medprep.file_formats import FORMATS
from medprep.imaging.frame import Array
from medprep.imaging.placement import Box
from medprep.labels.mask_files import MOST_LABEL, SHARING_LAYOUTS
from medprep.labels.runs.codec import Size, check_size
from medprep.labels.shapes.canvas import Canvas, Region, Shape, unite


class MaskFailure(msgspec.Struct, array_like=True, gc=False):
    """Why one class of one image has no mask, though the rest of its task may be done."""

    reason: str
    message: str
    cell: tuple[int, int] | None = None
    """The places of the class and of the shape at fault, which hold when lines are added above."""


class Extent(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What one image's mask holds of one class. It is stored, so a new field goes last."""

    pixels: int = 0
    box: tuple[int, int, int, int] | None = None
    notes: tuple[str, ...] = ()
    covered: int = 0
    """Pixels that a later class or instance covers."""
    instances: int = 0
    cropped: int = 0
    """Source pixels that the converted image does not show."""
    outside: dict[str, int] | None = None
    """Contours and voxels that lie off the whole stack. Its first slice has this."""
    failure: MaskFailure | None = None


class ShapeError(InputError):
    """One shape cannot be drawn."""

    def __init__(self, reason: str, message: str, cell: tuple[int, int]) -> None:
        super().__init__(reason, message)
        self.cell = cell


@dataclass(frozen=True)
class Style:
    """The settings that all masks share."""

    layout: str
    format: str
    skip_empty: bool
    numbers: dict[str, int]
    """Each class's value in `labels`, or its channel in `channels`."""

    @property
    def shares_files(self) -> bool:
        """Whether an image's classes are all in one file."""
        return self.layout in SHARING_LAYOUTS

    @property
    def dtype(self) -> str:
        is_deep = self.layout == "labels" and max(self.numbers.values(), default=0) > 255
        return "uint16" if is_deep or self.layout == "instances" else "uint8"

    def shape(self, size: Size) -> tuple[int, ...]:
        """Return the shape of an image's mask, or raise InputError if it is too large."""
        channels = len(self.numbers) if self.layout == "channels" else 0
        if FORMATS[self.format].picture_bits:
            channels = 3 if channels > 1 else 0
        size = check_size(size, channels or 1)
        return (*size, channels) if channels else size


def draw_mask(
    style: Style, canvas: Canvas, classes: Sequence[str], shapes: Sequence[Sequence[Shape | None]]
) -> tuple[Array | None, list[Extent]]:
    """Return one file's mask, or None if it is blank, and the extent of each of its classes."""
    check_size(canvas.source_size)
    shape = style.shape(canvas.size)
    if not any(map(any, shapes)):  # as most are
        return None, [Extent() for _ in shapes]
    drawn = [_draw_class(canvas, own, place) for place, own in enumerate(shapes)]
    extents = [extent for _, extent in drawn]
    if not any(regions for regions, _ in drawn):
        return None, extents
    mask = np.zeros(shape, style.dtype)
    wholes = [
        _paint(style, mask, name, regions)
        for name, (regions, _) in zip(classes, drawn, strict=True)
    ]
    for name, whole, (regions, extent) in zip(classes, wholes, drawn, strict=True):
        if style.layout == "labels":
            measure(whole._replace(pixels=mask[whole.window] == style.numbers[name]), extent)
            extent.covered = whole.area - extent.pixels
        else:
            measure(whole, extent)
        if style.layout == "instances":
            extent.instances = len(regions)
            extent.covered = sum(region.area for region in regions) - extent.pixels
        # A slice between two sources may rightly miss a shape that its nearest source has.
        if regions and not extent.pixels and (canvas.grid is None or whole.area or extent.cropped):
            extent.notes += ("vanished",)
    return mask, extents


def _paint(style: Style, mask: Array, name: str, regions: Sequence[Region]) -> Region:
    """Put a class's instances into the mask, and return all its pixels."""
    whole = unite(regions)
    if style.layout == "instances":
        if len(regions) > MOST_LABEL:
            raise InputError("too-large", "it has over 65,535 instances; use another --layout")
        for number, region in enumerate(regions, 1):
            np.copyto(mask[region.window], number, where=region.pixels)
    elif style.layout == "labels":
        np.copyto(mask[whole.window], style.numbers[name], where=whole.pixels)
    else:
        plane = mask[..., style.numbers[name]] if mask.ndim == 3 else mask
        is_picture = FORMATS[style.format].picture_bits
        plane[whole.window] = whole.pixels * np.uint8(255 if is_picture else 1)
    return whole


def measure(region: Region, extent: Extent) -> None:
    """Give an extent the count and the inclusive box of a region's pixels."""
    if len(rows := np.flatnonzero(region.pixels.any(axis=1))):
        band = region.pixels[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        top, left = region.top + int(rows[0]), region.left + int(columns[0])
        extent.box = top, left, region.top + int(rows[-1]), region.left + int(columns[-1])
        extent.pixels = int(np.count_nonzero(band))


def _draw_class(
    canvas: Canvas, shapes: Sequence[Shape | None], place: int
) -> tuple[list[Region], Extent]:
    """Return the regions of a class's instances, and its notes and cropped pixels."""
    shown = canvas.shown()
    is_cut = shown != Box(0, 0, *canvas.source_size)
    regions, sources, is_any = [], [], False
    for number, shape in enumerate(shapes):
        if shape is not None:
            try:
                region = source = shape.draw(canvas)
                has_pixels = bool(region.pixels.any())
                if is_cut or (canvas.placement and not has_pixels):
                    source = shape.draw(canvas.source)
                    has_pixels = has_pixels or bool(source.pixels.any())
            except InputError as error:
                raise ShapeError(error.reason, error.message, (place, number)) from None
            # In a stack, an instance keeps its number on the slices that it does not reach.
            regions += [region] if has_pixels or canvas.grid else []
            is_any |= has_pixels
            sources.append(source)
    extent = Extent(notes=tuple(dict.fromkeys(note for one in sources for note in one.notes)))
    if is_cut:
        whole = unite(sources)
        extent.cropped = whole.area - whole.within(shown).area
    return regions if is_any else [], extent
