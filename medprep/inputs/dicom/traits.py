"""Reads what can tell a frame from others at its position: echo, b-value, time and the like."""

import zlib
from collections.abc import Sequence

from medprep.inputs.dicom import private
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.groups import FunctionalGroups
from medprep.inputs.dicom.times import parse_time
from medprep.records import DAY, TRAITS

# Where an enhanced file keeps each trait: the functional group, and the attribute in it.
_IN_GROUPS = {
    "ImageType": ("MRImageFrameTypeSequence", "FrameType"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "ConvolutionKernel": ("CTReconstructionSequence", "ConvolutionKernel"),
    "TemporalPositionIdentifier": ("FrameContentSequence", "TemporalPositionIndex"),
    "DiffusionBValue": ("MRDiffusionSequence", "DiffusionBValue"),
    "AcquisitionNumber": ("FrameContentSequence", "FrameAcquisitionNumber"),
    "ReferencedSegmentNumber": ("SegmentIdentificationSequence", "ReferencedSegmentNumber"),
    "TriggerTime": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
}
_STANDARD = [name for name in TRAITS if name != "AcquisitionOrder"]
_GE_B_OFFSET = 1_000_000_000  # some of GE's software adds this to a b-value


def file_traits(top: Attributes, modality: str) -> dict[str, str]:
    """Return the traits that the top level of a header gives, by their names in `TRAITS`."""
    traits = top.texts(_STANDARD)
    if modality == "MR":
        traits |= _diffusion_traits(top)
    return traits


def frame_traits(groups: FunctionalGroups, frame: int) -> dict[str, str]:
    """Return the traits that an enhanced file gives for one frame."""
    traits = {}
    for name, (macro, keyword) in _IN_GROUPS.items():
        if (found := groups.find(frame, macro, keyword)) is not groups.top:
            traits[name] = found.text(keyword)
    diffusion = groups.find(frame, "MRDiffusionSequence", "DiffusionGradientDirectionSequence")
    if direction := diffusion.item("DiffusionGradientDirectionSequence"):
        gradient = direction.numbers("DiffusionGradientOrientation")
        traits["DiffusionGradientOrientation"] = _rounded(gradient)
    content = groups.find(frame, "FrameContentSequence", "DimensionIndexValues")
    traits["DimensionIndices"] = content.text("DimensionIndexValues")
    return traits


def join_traits(traits: dict[str, str]) -> str:
    """Return traits in the form of `Plane.phase`."""
    named = [traits[name].replace("|", " ") if name in traits else "" for name in TRAITS]
    return "|".join([*named, *traits.get("DimensionIndices", "").split("\\")]).rstrip("|")


def acquisition_time(groups: FunctionalGroups, frame: int) -> float | None:
    """Return when a frame was acquired, in seconds on a clock that is its series' own.

    The time of day could identify a patient, and only differences are needed.
    """
    top = groups.top
    content = groups.find(frame, "FrameContentSequence", "FrameAcquisitionDateTime")
    stated = (
        content.raw("FrameAcquisitionDateTime")[8:]
        or top.raw("AcquisitionTime")
        or top.raw("AcquisitionDateTime")[8:]
    )
    if (seconds := parse_time(stated.decode("latin-1"))) is None:
        return None
    return round((seconds + zlib.crc32(top.raw("SeriesInstanceUID").strip(b"\0 "))) % DAY, 3)


def _diffusion_traits(top: Attributes) -> dict[str, str]:
    """Most vendors keep the b-value and the gradient in private attributes."""
    traits = {"AcquisitionOrder": _rounded(top.private_numbers(private.PHILIPS_ACQUISITION_ORDER))}
    b_value = top.numbers("DiffusionBValue")
    for attribute in private.B_VALUES:
        b_value = b_value or top.private_numbers(attribute)
    if b_value:
        gradient = top.numbers("DiffusionGradientOrientation")
        for parts in private.GRADIENTS:
            gradient = gradient or tuple(n for part in parts for n in top.private_numbers(part))
        traits["DiffusionBValue"] = _rounded([b_value[0] % _GE_B_OFFSET])
        traits["DiffusionGradientOrientation"] = _rounded(gradient)
    return traits


def _rounded(numbers: Sequence[float]) -> str:
    return "\\".join(f"{round(number, 4) + 0.0:.9g}" for number in numbers)
