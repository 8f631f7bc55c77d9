"""Counts the frames of a file whose header does not, such as a scanned document's pages."""

from contextlib import suppress

from medprep.errors import InputError
from medprep.inputs.dicom.elements import UNDEFINED, Stop
from medprep.inputs.dicom.fragments import has_one_fragment, read_fragments
from medprep.inputs.dicom.layout import MAX_FRAMES, Layout
from medprep.inputs.dicom.parser import Parsed

_LOOKED_AT = 16 << 20


def count_pages(parsed: Parsed, pixels: Stop, layout: Layout) -> int | None:
    """Return the number of frames, with a note, if there are several and the header gives none."""
    top = parsed.attributes
    if top.raw("ImagePositionPatient") or top.integer("NumberOfFrames"):
        return None  # a file with one position is one slice
    is_compressed = pixels.length == UNDEFINED
    pages = _compressed_pages(parsed, pixels) if is_compressed else _pages(parsed, pixels, layout)
    if not 1 < pages <= MAX_FRAMES:
        return None
    top.notes.add("assumed-frames")
    return pages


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
