"""Settles, once, what a header says about the meaning and display of grey values (PS3.3 C.11)."""

from medprep.dicom.attributes import Attributes
from medprep.dicom.groups import FunctionalGroups
from medprep.dicom.layout import Layout
from medprep.dicom.luts import read_lut
from medprep.dicom.words import word_value
from medprep.errors import InputError
from medprep.imaging.frame import Calibration, FileWindow, Lut

_RESCALE = ("RescaleSlope", "RescaleIntercept")
_CT_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.2{end}" for end in ("", ".1", ".2"))


def read_calibration(groups: FunctionalGroups, layout: Layout, frame: int) -> Calibration:
    top = groups.top
    source = groups.find(
        frame, "PixelValueTransformationSequence", *_RESCALE, "ModalityLUTSequence"
    )
    lut = _modality_lut(source, layout)
    slope, intercept = (1.0, 0.0) if lut else _rescale(source)
    modality = top.text("Modality").upper()
    is_ct = modality == "CT" or (not modality and top.text("SOPClassUID") in _CT_CLASSES)
    units = source.text("RescaleType").upper()
    is_rescaled = bool(lut or source.numbers("RescaleIntercept"))
    # Many scanners write US, for "unspecified", on ordinary slices.
    is_hu = units.startswith("H") or (is_ct and is_rescaled and units in ("", "US"))
    can_be_negative = not lut and (layout.signed or layout.is_float or min(slope, intercept) < 0)
    voi = groups.find(frame, "FrameVOILUTSequence", "WindowWidth", "VOILUTSequence")
    return Calibration(
        slope,
        intercept,
        lut,
        _padding(top, layout),
        _is_inverted(top, layout),
        _voi_lut(voi, can_be_negative) or _window(voi),
        is_ct,
        is_hu and "LOCALIZER" not in top.text("ImageType"),
    )


def _modality_lut(source: Attributes, layout: Layout) -> Lut | None:
    item = source.item("ModalityLUTSequence")
    lut = read_lut(item, layout.signed) if item else None
    if item and not lut and (item.raw("LUTData") or item.raw("LUTDescriptor")):
        raise InputError("damaged", "its Modality LUT is incomplete, so its values are unknown")
    return lut


def _rescale(source: Attributes) -> tuple[float, float]:
    slope, intercept = (source.numbers(keyword) for keyword in _RESCALE)
    for keyword, numbers in zip(_RESCALE, (slope, intercept), strict=True):
        if any(source.values(keyword)) and not (numbers and abs(numbers[0]) < 1e30):
            raise InputError("damaged", f"its {keyword} is not a number, so its values are unknown")
    if bool(slope) != bool(intercept) or slope[:1] == (0,):
        source.notes.add("partial-rescale")
    return (slope[0] or 1.0) if slope else 1.0, intercept[0] if intercept else 0.0


def _padding(top: Attributes, layout: Layout) -> tuple[float, float] | None:
    kind = {32: "Float", 64: "DoubleFloat"}[layout.allocated] if layout.is_float else ""
    if not (value := top.numbers(f"{kind}PixelPaddingValue")):
        return None
    ends = (value[0], *top.numbers(f"{kind}PixelPaddingRangeLimit")[:1])
    if not layout.is_float:
        ends = tuple(word_value(int(end), layout) for end in ends)
    return min(ends), max(ends)


def _is_inverted(top: Attributes, layout: Layout) -> bool:
    """MONOCHROME1 and the shape INVERSE describe one inversion, not two."""
    white_is_low = layout.photometric == "MONOCHROME1"
    shape = top.text("PresentationLUTShape").upper()
    if shape == ("IDENTITY" if white_is_low else "INVERSE"):
        top.notes.add("inversion-conflict")
    return white_is_low or shape == "INVERSE"


def _voi_lut(source: Attributes, signed_input: bool) -> Lut | None:
    for item in source.items("VOILUTSequence"):
        if lut := read_lut(item, signed_input):
            return lut
        if item.raw("LUTData") or item.raw("LUTDescriptor"):
            source.notes.add("bad-window")
    return None


def _window(source: Attributes) -> FileWindow | None:
    centres, widths = source.numbers("WindowCenter"), source.numbers("WindowWidth")
    function = source.text("VOILUTFunction").upper()
    for centre, width in zip(centres, widths, strict=False):
        if width > 0:
            if function not in ("SIGMOID", "LINEAR_EXACT"):
                function = "LINEAR" if width >= 1 else "LINEAR_EXACT"  # LINEAR starts at 1
            return FileWindow(centre, width, function)
        source.notes.add("bad-window")
    if source.values("WindowCenter") or source.values("WindowWidth"):
        source.notes.add("bad-window")
    return None
