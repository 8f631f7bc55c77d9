"""DICOM RT Structure Sets (PS3.3 A.19)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from medprep.errors import InputError
from medprep.labels.annotation import Annotation, Labels, StackReference, clean_name
from medprep.labels.readers import dicom
from medprep.labels.readers.file import LabelFile
from medprep.labels.shapes.contours import Contours, Outline, group_parallel
from medprep.labels.shapes.layered import find_thickness

if TYPE_CHECKING:
    from pydicom import Dataset

NAME = "RTSTRUCT"
MOST_POINTS = 20_000_000
_OPEN_TYPES = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")  # these enclose nothing


def matches(file: LabelFile) -> bool:
    return dicom.is_of_kind(file, b"1.2.840.10008.5.1.4.1.1.481.3", b"RTSTRUCT")


def read(file: LabelFile) -> Labels:
    """Return an annotation for each structure, or several if its contours are not parallel."""
    if (file.reader.size or 0) > dicom.MOST_BYTES:
        raise InputError("too-large", "it is over 1 GiB; export fewer structures to each file")
    dataset, items = dicom.read_in_parts(file, "ROIContourSequence")
    structures = {int(roi.ROINumber): roi for roi in dataset.get("StructureSetROISequence") or ()}
    whole = _reference(dataset)
    outlines: dict[int, list[tuple[Outline, list[str]]]] = {number: [] for number in structures}
    points, item = 0, None
    for item in items:
        found = outlines.setdefault(int(item.ReferencedROINumber), [])
        for contour in item.get("ContourSequence") or ():
            if dicom.code(contour, "ContourGeometricType").upper() in _OPEN_TYPES:
                continue
            outline = dicom.numbers(contour, "ContourData").astype(np.float32).reshape(-1, 3)
            if (points := points + len(outline)) > MOST_POINTS:
                message = f"it has over {MOST_POINTS:,} points; export fewer structures to a file"
                raise InputError("too-large", message)
            if len(outline):
                found.append((outline, dicom.cited_images(contour, "ContourImageSequence")))
    if item is None:
        raise InputError("damaged", "it has no ROI Contour Sequence; export it again")

    annotations = []
    for number, found in outlines.items():
        name = dicom.text(structures[number], "ROIName") if number in structures else ""
        for shape, cited in _shapes(found):
            whole.instances.update(cited)
            refers_to = replace(whole, instances=cited) if cited else whole
            annotations.append(Annotation(refers_to, clean_name(name) or str(number), shape))
    shapes = [a.shape for a in annotations if isinstance(a.shape, Contours)]
    thickness = find_thickness(shapes)
    for shape in shapes:
        shape.thickness = thickness
    return Labels(annotations, [whole])


def _shapes(
    found: list[tuple[Outline, list[str]]],
) -> Iterator[tuple[Contours | None, Counter[str]]]:
    if not found:
        yield None, Counter()
        return
    for places, normal in group_parallel([outline for outline, _ in found]):
        cited = Counter(uid for place in places for uid in found[place][1])
        yield Contours([found[place][0] for place in places], normal), cited


def _reference(dataset: "Dataset") -> StackReference:
    whole = dicom.reference_of(dataset)
    for roi in dataset.get("StructureSetROISequence") or ():
        whole.frames_of_reference.add(dicom.text(roi, "ReferencedFrameOfReferenceUID"))
    for frame in dataset.get("ReferencedFrameOfReferenceSequence") or ():
        whole.frames_of_reference.add(dicom.text(frame, "FrameOfReferenceUID"))
        for study in frame.get("RTReferencedStudySequence") or ():
            for series in study.get("RTReferencedSeriesSequence") or ():
                whole.series.add(dicom.text(series, "SeriesInstanceUID"))
                whole.instances.update(dicom.cited_images(series, "ContourImageSequence"))
    whole.frames_of_reference.discard("")
    whole.series.discard("")
    return whole
