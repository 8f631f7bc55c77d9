"""Finds the files whose outputs an older medprep may have made wrongly, to redo only those."""

import re

from medprep.dicom.calibration import ANGIOGRAPHY, read_calibration
from medprep.dicom.file import DicomFile
from medprep.errors import InputError
from medprep.records import REVISION, Image
from medprep.store.records import Record

# The escapes that were left in text, and the letters in which Latin-9 differs from Latin-1.
_MISREAD_TEXT = {
    b"58": re.compile(b"\x1b"),
    b"203": re.compile(b"[\x1b\xa4\xa6\xa8\xb4\xb8\xbc-\xbe]"),
}
_TEXT_VRS = ("SH", "LO", "ST", "LT", "UT", "UC", "PN", "SQ")


def correction(before: Record, file: object, image: Image) -> str:
    """Return what may be wrong with the outputs recorded in `before`, or "" if nothing is.

    `image` describes the same, unchanged `file` today, under the same privacy level.
    """
    if before.revision == REVISION or before.image is None:
        return before.correction
    misread = _misdescribed(before.image, image)
    if not misread and isinstance(file, DicomFile):
        try:
            misread = _misread_text(file) or _misread_values(file, image)
        except InputError:  # converting it will say why
            return ""
    return misread and f"an older medprep misread its {misread}"


def _misdescribed(old: Image, new: Image) -> str:
    if old.modality != new.modality:
        return "modality"
    if (len(old.planes), old.rows, old.columns) != (len(new.planes), new.rows, new.columns):
        return "frames"
    for was, now in zip(old.planes, new.planes, strict=True):
        if was.spacing != now.spacing:
            return "pixel spacing"
        if was.position != now.position:
            return "position"
    return ""


def _misread_text(file: DicomFile) -> str:
    top = file.attributes
    misread = next((signs for term, signs in _MISREAD_TEXT.items() if term in top.charset), None)
    texts = (data for tag, (_, data) in top.elements.items() if top.vr_at(tag) in _TEXT_VRS)
    return "character set" if misread and any(map(misread.search, texts)) else ""


def _misread_values(file: DicomFile, image: Image) -> str:
    top, layout = file.attributes, file.layout
    if layout.is_colour:
        is_lossless_jpeg = image.syntax.endswith((".4.57", ".4.70", ".4.80", ".4.81"))
        is_halved = layout.photometric.endswith("_422") and not image.syntax.endswith(".4.50")
        return "colours" if "YBR" in layout.photometric and (is_lossless_jpeg or is_halved) else ""
    frames = range(layout.frames if file.groups.vary else 1)
    calibrations = [read_calibration(file.groups, layout, frame) for frame in frames]
    if image.modality in ANGIOGRAPHY and any(one.modality_lut for one in calibrations):
        return "Modality LUT"
    if "bad-lut" in top.notes:
        return "VOI LUT"
    padding, size = calibrations[0].padding, 1 << layout.stored
    is_beyond = padding and not layout.is_float and (padding[0] < -size // 2 or padding[1] >= size)
    return "padding value" if is_beyond else ""
