"""What a header says of its image without decoding it: identity, kind and geometry."""

import math

from msgspec.structs import replace

from medprep.dicom.attributes import Attributes
from medprep.dicom.groups import FunctionalGroups
from medprep.dicom.kinds import kind_of, modality_of
from medprep.dicom.layout import Layout
from medprep.imaging.stacks import normal_of
from medprep.records import Image, Plane, Vector

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"

# What tells apart frames at one position, most telling first: macro, attribute in an enhanced
# file, attribute in an ordinary one.
_PHASES = (
    ("MRImageFrameTypeSequence", "FrameType", "ImageType"),
    ("MREchoSequence", "EffectiveEchoTime", "EchoNumbers"),
    ("MREchoSequence", "EffectiveEchoTime", "EchoTime"),
    ("SegmentIdentificationSequence", "ReferencedSegmentNumber", "ConvolutionKernel"),
    ("FrameContentSequence", "TemporalPositionIndex", "TemporalPositionIdentifier"),
    ("MRDiffusionSequence", "DiffusionBValue", "DiffusionBValue"),
    ("FrameContentSequence", "FrameAcquisitionNumber", "AcquisitionNumber"),
)


def describe(groups: FunctionalGroups, layout: Layout, syntax: str) -> Image:
    top = groups.top
    if groups.vary:
        planes = [_plane(groups, frame) for frame in range(layout.frames)]
    else:
        planes = _planes_from_first(top, _plane(groups, 0), layout.frames)
    return Image(
        layout.rows,
        layout.columns,
        planes,
        colour=layout.is_colour,
        patient=top.text("PatientID"),
        study=top.text("StudyInstanceUID"),
        series=top.text("SeriesInstanceUID"),
        instance=top.text("SOPInstanceUID"),
        modality=modality_of(top),
        number=top.integer("InstanceNumber"),
        syntax=syntax,
        manufacturer=top.text("Manufacturer"),
        model=top.text("ManufacturerModelName"),
        frame_of_reference=top.text("FrameOfReferenceUID"),
        kind=kind_of(top, is_placed=bool(planes[0].position and planes[0].orientation)),
    )


def kinds(attributes: Attributes) -> list[str]:
    """Which of the kinds that `--skip` knows this image is."""
    image_type = attributes.text("ImageType").upper().split("\\")
    found = []
    if {"LOCALIZER", "SCOUT", "TOPOGRAM"}.intersection(image_type):
        found.append("localizer")
    # SECONDARY in Image Type alone is not enough: it also marks reformats and de-identified CT.
    is_capture = f"{attributes.text('SOPClassUID')}.".startswith(f"{_SECONDARY_CAPTURE}.")
    if is_capture or "SCREEN SAVE" in image_type:
        found.append("secondary")
    if attributes.text("BurnedInAnnotation").upper() in ("YES", "Y"):
        found.append("burned-in")
    return found


def _plane(groups: FunctionalGroups, frame: int) -> Plane:
    def numbers(macro: str, keyword: str) -> Vector:
        return groups.find(frame, macro, keyword).numbers(keyword)

    top = groups.top
    position = numbers("PlanePositionSequence", "ImagePositionPatient")
    orientation = numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = _pair(numbers("PixelMeasuresSequence", "PixelSpacing"))
    if not spacing and (spacing := _pair(top.numbers("ImagerPixelSpacing"))):
        top.notes.add("detector-spacing")
    phases = []
    for macro, enhanced, ordinary in _PHASES:
        found = groups.find(frame, macro, enhanced) if groups.vary else top
        phases.append(found.text(ordinary if found is top else enhanced).replace("|", " "))
    return Plane(
        position if len(position) == 3 and max(map(abs, position)) < 1e9 else None,
        orientation if _is_orientation(orientation) else None,
        spacing,
        None if spacing else _pair(top.numbers("PixelAspectRatio")),
        "|".join(phases),
    )


def _planes_from_first(top: Attributes, first: Plane, frames: int) -> list[Plane]:
    """Without per-frame groups, only a dose grid says where its other frames lie."""
    if frames == 1:
        return [first]
    offsets = top.numbers("GridFrameOffsetVector")
    if not (first.position and first.orientation and len(offsets) == frames):
        return [replace(first, position=None)] * frames
    axes = list(zip(first.position, normal_of(first.orientation), strict=True))
    return [
        replace(first, position=tuple(at + (offset - offsets[0]) * step for at, step in axes))
        for offset in offsets
    ]


def _pair(numbers: Vector) -> tuple[float, float] | None:
    usable = len(numbers) in (1, 2) and all(1e-9 < number < 1e9 for number in numbers)
    return (numbers[0], numbers[-1]) if usable else None


def _is_orientation(cosines: Vector) -> bool:
    if len(cosines) != 6:
        return False
    a, b, c, d, e, f = cosines
    lengths = math.hypot(a, b, c), math.hypot(d, e, f)
    return all(abs(length - 1) < 0.05 for length in lengths) and abs(a * d + b * e + c * f) < 0.05
