"""Reads from a stack's source files what a SEG must say of them."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from medprep.errors import InputError
from medprep.imaging.grid import slice_gap
from medprep.imaging.stack_geometry import SourceFrame, StackGeometry
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.file import DicomFile
from medprep.inputs.dicom.groups import FunctionalGroups
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.records import Plane
from medprep.runner import heartbeat
from medprep.sources.tree import Source, Tree

MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
"""Attributes that a SEG must have, if only without a value."""
_COPIED = (
    *MAY_BE_EMPTY,
    *("IssuerOfPatientID", "PatientIdentityRemoved", "DeidentificationMethod"),
    *("StudyInstanceUID", "StudyDescription", "ReferringPhysicianName", "FrameOfReferenceUID"),
)


class Reference(NamedTuple):
    """A source frame, as a SEG refers to it."""

    sop_class: str
    instance: str
    series: str
    number: int | None  # from 0; None in a single-frame file
    is_tile: bool  # of a mosaic, so its pixels are not the file's
    plane: Plane


class SourceStack(NamedTuple):
    header: dict[str, str]  # of the patient and the study, by keyword
    size: tuple[int, int]
    thickness: float | None
    frames: list[Reference]


def read_sources(
    tree: Tree,
    sources: Mapping[str, Source],
    geometry: StackGeometry,
    pseudonyms: Pseudonyms | None,
) -> SourceStack:
    """Return a stack's references. `sources` has its files by their names in the manifest."""
    tree.fetch_ahead(list(sources.values()), whole=False)
    references, name, header = list[Reference](), "", None
    for frame in geometry.frames:
        if header is None or frame.source != name:
            heartbeat.beat()
            name, header = frame.source, _read_header(tree, sources[frame.source])
        if not references:
            copied = {keyword: header.text(keyword) for keyword in _COPIED}
            thickness = _thickness(header, frame) or slice_gap([f.plane for f in geometry.frames])
        references.append(_refer_to(frame, header, pseudonyms))
    first = geometry.frames[0]
    return SourceStack(copied, (first.rows, first.columns), thickness, references)


def _read_header(tree: Tree, source: Source) -> Attributes:
    try:
        with closing(tree.open(source, whole=False)) as reader, closing(DicomFile(reader)) as file:
            return file.attributes
    except OSError as error:
        raise InputError("unreadable", f"a source cannot be read: {error.strerror}") from error


def _refer_to(frame: SourceFrame, header: Attributes, pseudonyms: Pseudonyms | None) -> Reference:
    # Competitions strip these from the data set, and leave them in the file meta.
    sop_class = header.text("SOPClassUID") or header.text("MediaStorageSOPClassUID")
    instance = header.text("SOPInstanceUID") or header.text("MediaStorageSOPInstanceUID")
    shown = (pseudonyms.uid(instance), pseudonyms.id(instance)) if pseudonyms else (instance,)
    if frame.sop_uid and frame.sop_uid not in shown:
        raise InputError("no-source", f"{frame.source} is not the image that was converted")
    if not (sop_class and instance):
        message = f"{frame.source} has no SOP UIDs for a SEG to refer to; give -f nifti"
        raise InputError("no-source", message)
    is_multiframe = (header.integer("NumberOfFrames") or 1) > 1
    is_tile = (header.integer("Rows"), header.integer("Columns")) != (frame.rows, frame.columns)
    series, number = header.text("SeriesInstanceUID"), frame.frame if is_multiframe else None
    return Reference(sop_class, instance, series, number, is_tile, frame.plane)


def _thickness(header: Attributes, frame: SourceFrame) -> float | None:
    measures = FunctionalGroups(header, 1).find(
        frame.frame, "PixelMeasuresSequence", "SliceThickness"
    )
    return next((number for number in measures.numbers("SliceThickness") if number > 0), None)
