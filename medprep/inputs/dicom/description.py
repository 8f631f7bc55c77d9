"""Describes a file's image from its header alone: identity, kind and geometry."""

from medprep.inputs.dicom.groups import FunctionalGroups
from medprep.inputs.dicom.kinds import kind_of, modality_of, skippable_kinds
from medprep.inputs.dicom.layout import Layout
from medprep.inputs.dicom.planes import read_planes
from medprep.records import Image


def describe(groups: FunctionalGroups, layout: Layout, syntax: str) -> Image:
    """Return what the header says, and add to its notes the kinds that `--skip` knows."""
    top = groups.top
    modality = modality_of(top)
    planes = read_planes(groups, layout.frames, modality.upper())
    kind = kind_of(top, modality.upper(), planes)
    top.notes.update(skippable_kinds(top, kind))
    return Image(
        layout.rows,
        layout.columns,
        planes,
        colour=layout.is_colour,
        patient=top.text("PatientID"),
        study=top.text("StudyInstanceUID"),
        series=top.text("SeriesInstanceUID"),
        instance=top.text("SOPInstanceUID"),
        modality=modality,
        number=top.integer("InstanceNumber"),
        syntax=syntax,
        manufacturer=top.text("Manufacturer"),
        model=top.text("ManufacturerModelName"),
        frame_of_reference=top.text("FrameOfReferenceUID"),
        kind=kind,
    )
