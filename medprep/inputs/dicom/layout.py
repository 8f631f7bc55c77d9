"""How the pixels are laid out: the Image Pixel module (PS3.3 C.7.6.3), checked and completed."""

from contextlib import suppress
from typing import NamedTuple

from medprep.errors import InputError
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.elements import UNDEFINED, Stop
from medprep.inputs.dicom.fragments import has_one_fragment, read_fragments
from medprep.inputs.dicom.parser import Parsed
from medprep.settings import MAX_PIXELS

MAX_FRAMES = 250_000
_FLOAT_BITS = {0x7FE00008: 32, 0x7FE00009: 64}
_GREY = ("MONOCHROME1", "MONOCHROME2")
_ONE_SAMPLE = (*_GREY, "PALETTE COLOR")
_LOOKED_AT = 16 << 20  # bytes after the first frame, to tell further frames from padding


class Layout(NamedTuple):
    """The size and type of a file's frames."""

    frames: int
    rows: int
    columns: int
    samples: int
    photometric: str
    planar: bool
    allocated: int
    stored: int
    shift: int  # unused bits below the value
    signed: bool
    is_float: bool

    @property
    def is_colour(self) -> bool:
        return self.photometric not in _GREY

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, self.columns, self.samples)[: 2 if self.samples == 1 else 3]

    @property
    def frame_bits(self) -> int:
        return self.rows * self.columns * self.samples * self.allocated


def read_layout(parsed: Parsed, pixels: Stop) -> Layout:
    """Return the layout, with a note wherever something had to be assumed.

    Frames that the header does not count, such as a scanned document's pages, are counted here.
    """
    top = parsed.attributes
    layout = _stated_layout(top, pixels)
    if top.raw("ImagePositionPatient") or top.integer("NumberOfFrames"):
        return layout  # a file with one position is one slice
    is_compressed = pixels.length == UNDEFINED
    pages = _compressed_pages(parsed, pixels) if is_compressed else _pages(parsed, pixels, layout)
    if not 1 < pages <= MAX_FRAMES:
        return layout
    top.notes.add("assumed-frames")
    return layout._replace(frames=pages)


def _stated_layout(attributes: Attributes, pixels: Stop) -> Layout:
    def assume(value: int) -> int:
        attributes.notes.add("assumed-attribute")
        return value

    rows, columns = attributes.integer("Rows") or 0, attributes.integer("Columns") or 0
    if rows < 1 or columns < 1:
        raise InputError("damaged", "it has pixel data, but no Rows or no Columns")
    frames = attributes.integer("NumberOfFrames")
    if frames is None or frames < 1:
        if frames is None and attributes.values("NumberOfFrames"):
            raise InputError("damaged", "its Number of Frames is not a number")
        frames = 1 if frames is None else assume(1)
    if rows * columns > MAX_PIXELS or frames > MAX_FRAMES:
        raise InputError(
            "too-large",
            f"it claims {frames:,} x {rows:,} x {columns:,} pixels; the limits are "
            f"{MAX_FRAMES:,} frames of {MAX_PIXELS:,} pixels",
        )

    photometric = attributes.text("PhotometricInterpretation").upper().replace("E_COL", "E COL")
    samples = attributes.integer("SamplesPerPixel")
    samples = samples or assume(1 if photometric in ("", *_ONE_SAMPLE) else 3)
    if samples not in (1, 3):
        raise InputError("unsupported", f"it has {samples} samples a pixel; medprep reads 1 and 3")
    if not photometric or (photometric in _ONE_SAMPLE) != (samples == 1):
        photometric = "MONOCHROME2" if assume(samples) == 1 else "RGB"

    is_float = pixels.tag in _FLOAT_BITS
    allocated = _FLOAT_BITS.get(pixels.tag) or attributes.integer("BitsAllocated")
    if not allocated and pixels.length != UNDEFINED:
        allocated = assume(8 * (pixels.length // (frames * rows * columns * samples)))
    allocated = allocated or assume(16)
    if not 0 < allocated <= (64 if is_float else 32):
        raise InputError("unsupported", f"its pixels have {allocated} bits; medprep reads 1 to 32")
    stored = allocated if is_float else attributes.integer("BitsStored") or 0
    stored = stored if 0 < stored <= allocated else assume(allocated)
    high_bit = None if is_float else attributes.integer("HighBit")
    if high_bit is not None and not stored - 1 <= high_bit < allocated:
        high_bit = assume(stored - 1)
    signed = attributes.integer("PixelRepresentation")
    signed = assume(0) if signed is None and not is_float else signed
    return Layout(
        frames,
        rows,
        columns,
        samples,
        photometric,
        samples > 1 and attributes.integer("PlanarConfiguration") == 1,
        allocated,
        stored,
        0 if high_bit is None else high_bit + 1 - stored,
        bool(signed) and samples == 1 and allocated > 1,
        is_float,
    )


def _pages(parsed: Parsed, pixels: Stop, layout: Layout) -> int:
    pages, spare_bits = divmod(8 * pixels.length, layout.frame_bits)
    if pages < 2 or spare_bits >= 16:
        return 1
    rest = parsed.pixel_bytes(-(-layout.frame_bits // 8), min(pixels.length, _LOOKED_AT))
    is_padding = not rest[: pixels.length - layout.frame_bits // 8].strip(b"\0")
    return 1 if is_padding else pages


def _compressed_pages(parsed: Parsed, pixels: Stop) -> int:
    if not has_one_fragment(parsed, pixels):
        with suppress(InputError):  # decoding will say what is wrong
            fragments, _ = read_fragments(parsed.reader, pixels, set())
            return sum(fragment.opens_frame for fragment in fragments)
    return 1
