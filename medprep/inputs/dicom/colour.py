"""Colour frames as RGB (PS3.3 C.7.6.3.1.2)."""

import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array, Frame, Lut
from medprep.inputs.dicom.layout import Layout
from medprep.inputs.dicom.words import Words

# Only JPEG 2000 holds the last two, and undoes them. Tools that decompress leave the name behind.
_RGB = ("RGB", "YBR_RCT", "YBR_ICT")
_FROM_YBR = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


def colour_frame(samples: Array, words: Words, layout: Layout, notes: set[str]) -> Frame:
    """Return a frame of three samples a pixel as RGB."""
    bits = min(layout.stored, words.bits) if words.bits <= layout.allocated else words.bits
    photometric = words.photometric or layout.photometric
    if photometric in _RGB:
        return Frame(samples, None, bits, frozenset(notes))
    if not photometric.startswith(("YBR_FULL", "YBR_PARTIAL")):
        raise InputError("unsupported", "its colour space is not RGB, YBR or a palette")
    top = (1 << bits) - 1
    ybr = samples - np.array([0, 1 << bits - 1, 1 << bits - 1], np.float32)
    if "PARTIAL" in photometric:
        ybr = (ybr - [top * 16 / 255, 0, 0]) * [255 / 219, 255 / 224, 255 / 224]
    # Not `@`: its result depends on the BLAS library, and outputs must not.
    rgb = sum(ybr[..., n, None] * _FROM_YBR[n] for n in range(3))
    # A tool that turns lossy JPEG into lossless RGB can leave the old name in the header. The
    # signs: the stream is marked as RGB, the data is not halved, and YBR gives impossible colours.
    signs = words.marked_rgb + photometric.endswith("_422")
    if signs == 2 or (signs and np.mean(np.abs(rgb - top / 2) > 0.7 * top) > 0.01):
        return Frame(samples, None, bits, frozenset({*notes, "colour-mismatch"}))
    return Frame(np.rint(rgb).clip(0, top).astype(samples.dtype), None, bits, frozenset(notes))


def palette_frame(indices: Array, palette: list[Lut], notes: set[str]) -> Frame:
    """Return a frame of palette indices as RGB."""
    bits = max(lut.bits for lut in palette)
    rgb = np.dstack([lut.look_up(indices) for lut in palette])
    if bits <= 8:
        return Frame(rgb.astype(np.uint8), None, 8, frozenset(notes))
    if max(lut.table.max() for lut in palette) < 256:  # 8-bit colours under a 16-bit descriptor
        return Frame(rgb, None, 8, frozenset({*notes, "bad-lut"}))
    return Frame(rgb, None, bits, frozenset(notes))
