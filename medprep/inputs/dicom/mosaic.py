"""Finds the slices that Siemens and United Imaging pack side by side into one picture."""

import math
import re
import struct
import warnings
from typing import Any, NamedTuple

from msgspec.structs import replace

from medprep.errors import InputError, UsageError, import_extra
from medprep.imaging.planes import normal_of
from medprep.inputs.dicom import private
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.kinds import image_type_of
from medprep.inputs.dicom.layout import MAX_FRAMES
from medprep.inputs.dicom.planes import as_position, moved
from medprep.records import ImageHeader, Plane, Vector

_PROTOCOL_LINE = re.compile(rb"^sSliceArray\.(\S+)\s*=\s*(-?[0-9][0-9.xe+-]*)", re.MULTILINE)
_AXES = ("Sag", "Cor", "Tra")


class Tiles(NamedTuple):
    """The slices in a picture. They run row by row, `across` to a row."""

    rows: int
    columns: int
    across: int
    planes: list[Plane]

    def region(self, index: int) -> tuple[slice, slice]:
        """Return the rows and columns of the picture that hold one tile."""
        top, left = index // self.across * self.rows, index % self.across * self.columns
        return slice(top, top + self.rows), slice(left, left + self.columns)


def read_tiles(top: Attributes, picture: ImageHeader) -> Tiles:
    """Return the tiles of a mosaic. Raises `unsupported`, naming what the header does not say."""
    is_siemens = "VFRAME" not in image_type_of(top)
    return _siemens_tiles(top, picture) if is_siemens else _united_imaging_tiles(top, picture)


def _siemens_tiles(top: Attributes, picture: ImageHeader) -> Tiles:
    whole = picture.planes[0]
    if not (whole.position and whole.orientation and whole.spacing):
        raise _lacks("its position, orientation or pixel spacing")
    csa = _csa_header(top)
    listed, listed_direction = _protocol_slices(top)
    stated = csa.get("NumberOfImagesInMosaic") or top.private_numbers(private.SIEMENS_TILE_COUNT)
    count = int(stated[0]) if stated else listed
    if not 0 < count <= MAX_FRAMES:
        raise _lacks("the number of its tiles, in (0019,100A) or the CSA header")
    direction = as_position(csa.get("SliceNormalVector", ())) or listed_direction
    normal = normal_of(whole.orientation)
    agreement = sum(a * b for a, b in zip(normal, direction, strict=False))
    if count > 1 and abs(agreement) < 0.9:  # a guess could exchange left and right
        raise _lacks("the direction in which its tiles run, in the CSA header")
    step = abs(next(iter(top.numbers("SpacingBetweenSlices")), 0))
    if count > 1 and not 0 < step < 1e3:
        raise _lacks("Spacing Between Slices")
    side = math.isqrt(count - 1) + 1
    rows, columns = _tile_size(picture, side, side)
    # The stated position is that of the whole picture, had it been one slice around the first.
    across, down = whole.orientation[:3], whole.orientation[3:]
    first = moved(whole.position, across, whole.spacing[1] * (picture.columns - columns) / 2)
    first = moved(first, down, whole.spacing[0] * (picture.rows - rows) / 2)
    step = math.copysign(step, agreement)
    planes = [replace(whole, position=moved(first, normal, n * step)) for n in range(count)]
    return Tiles(rows, columns, side, planes)


def _united_imaging_tiles(top: Attributes, picture: ImageHeader) -> Tiles:
    items = top.items_at(top.private_tag(private.UIH_TILES)) or []
    positions = [as_position(item.numbers("ImagePositionPatient")) for item in items]
    count = top.private_numbers(private.UIH_TILE_COUNT) or (len(positions),)
    if not positions or None in positions or count[0] != len(positions):
        raise _lacks("a position for each tile, in (0065,1051)")
    if not picture.planes[0].orientation:
        raise _lacks("its orientation")
    across = math.isqrt(len(positions) - 1) + 1
    rows, columns = _tile_size(picture, math.ceil(len(positions) / across), across)
    return Tiles(rows, columns, across, [replace(picture.planes[0], position=p) for p in positions])


def _tile_size(picture: ImageHeader, down: int, across: int) -> tuple[int, int]:
    if picture.rows % down or picture.columns % across:
        raise InputError("damaged", f"its mosaic does not divide into {down} x {across} tiles")
    return picture.rows // down, picture.columns // across


def _csa_header(top: Attributes) -> dict[str, Vector]:
    """Return the numbers in Siemens' image header; none if it is absent or damaged."""
    if not (data := top.raw_at(top.private_tag(private.SIEMENS_IMAGE_HEADER))):
        return {}
    reader = _csa_reader()
    try:
        tags = reader.read(data)["tags"]
        names = tags.keys() & {"NumberOfImagesInMosaic", "SliceNormalVector"}
        found = {name: tuple(map(float, tags[name]["items"])) for name in names}
    except (reader.CSAError, ValueError, AssertionError, struct.error):
        return {}
    return {name: numbers for name, numbers in found.items() if all(map(math.isfinite, numbers))}


def _csa_reader() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that nibabel's DICOM readers are experimental
        try:
            return import_extra("nibabel.nicom.csareader", "labels", "a Siemens mosaic")
        except UsageError as error:
            raise InputError("unsupported", str(error)) from None


def _protocol_slices(top: Attributes) -> tuple[int, Vector]:
    """Return the number and direction of the slices in the protocol, which anonymisers overlook."""
    text = top.raw_at(top.private_tag(private.SIEMENS_SERIES_HEADER))
    lines = {name.decode("latin-1"): value for name, value in _PROTOCOL_LINE.findall(text)}
    try:
        count = int(lines.get("lSize", 0))
        first, second = (
            [float(lines.get(f"asSlice[{n}].sPosition.d{axis}", 0)) for axis in _AXES]
            for n in (0, 1)
        )
    except ValueError:
        return 0, ()
    if count < 2 or not (distance := math.dist(first, second)):
        return 0, ()
    step = [(b - a) / distance for a, b in zip(first, second, strict=True)]
    main_axis = _AXES[max(range(3), key=lambda axis: abs(step[axis]))]
    is_reversed = lines.get(f"ucImageNumb{main_axis}") in (b"0x1", b"1")
    return count, tuple(-part if is_reversed else part for part in step)


def _lacks(what: str) -> InputError:
    return InputError("unsupported", f"it is a mosaic of slices, and its header lacks {what}")
