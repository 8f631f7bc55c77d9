"""Writes an RTSTRUCT or a SEG for a series of pydicom data sets."""

import copy
from collections.abc import Mapping, Sequence

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.sr.codedict import Code
from pydicom.tag import Tag

_SHARED = ("PatientName", "PatientID", "StudyInstanceUID", "StudyDate")
_BLANK_IF_ABSENT = (
    *("PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName"),
)
_LESION = Code("49755003", "SCT", "Morphologically Altered Structure")


def structure_set(
    images: Sequence[Dataset], structures: Mapping[str, Sequence[tuple[int, NDArray]]]
) -> Dataset:
    """Each structure has outlines: the place of an image, and rows and columns on it as (n, 2)."""
    first = images[0]
    dataset = _item(**{keyword: first.get(keyword, "") for keyword in _SHARED})
    dataset.SpecificCharacterSet, dataset.Modality = "ISO_IR 192", "RTSTRUCT"
    dataset.SOPClassUID, dataset.StructureSetLabel = uid.RTStructureSetStorage, "Synthetic"
    dataset.SeriesInstanceUID = f"{first.SeriesInstanceUID}.91"
    dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID}.1"
    series = _item(
        SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(_cite, images))
    )
    study = _item(
        ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1",
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = first.FrameOfReferenceUID
    dataset.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    dataset.RTROIObservationsSequence = []
    for number, (name, outlines) in enumerate(structures.items(), 1):
        contours = [_contour(images[place], pixels) for place, pixels in outlines]
        dataset.StructureSetROISequence.append(
            _item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        dataset.ROIContourSequence.append(
            _item(ReferencedROINumber=number, ContourSequence=contours)
        )
        dataset.RTROIObservationsSequence.append(
            _item(ObservationNumber=number, ReferencedROINumber=number)
        )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def segmentation(
    images: Sequence[Dataset], segments: Mapping[str, NDArray], kind: str = "BINARY"
) -> Dataset:
    """Each segment is an array of (images, rows, columns)."""
    sources = copy.deepcopy(images)
    for source in sources:
        for keyword in _BLANK_IF_ABSENT:
            source.setdefault(keyword, "")
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, _LESION, _LESION, "MANUAL")
        for number, name in enumerate(segments, 1)
    ]
    series = f"{images[0].SeriesInstanceUID}.92"
    dataset = highdicom.seg.Segmentation(
        *(sources, np.stack(list(segments.values()), axis=-1), kind, descriptions),
        *(series, 92, f"{series}.1", 1, "Synthetic", "Phantom", "1", "1"),
    )
    # Nothing may depend on the clock or on chance, so that the file is the same each time.
    for element in dataset.iterall():
        if element.VR in ("DA", "TM", "DT") and element.value:
            element.value = {"DA": "20000101", "TM": "120000", "DT": "20000101"}[element.VR]
        elif element.keyword == "DimensionOrganizationUID":
            element.value = f"{series}.2"
    return dataset


def _contour(image: Dataset, pixels: NDArray) -> Dataset:
    across, down = np.reshape(np.array(image.ImageOrientationPatient, float), (2, 3))
    steps = np.array([down, across]) * np.array(image.PixelSpacing, float)[:, None]
    points = pixels @ steps + np.array(image.ImagePositionPatient, float)
    contour = _item(
        ContourImageSequence=[_cite(image)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    text = "\\".join(f"{number:.3f}" for number in points.flat).encode()
    text += b" " * (len(text) % 2)
    tag = Tag("ContourData")  # as bytes, since pydicom would make an object of every number
    contour[tag] = RawDataElement(tag, "DS", len(text), text, 0, True, True)
    contour.set_original_encoding(True, True, "iso8859")
    return contour


def _cite(image: Dataset) -> Dataset:
    return _item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )


def _item(**attributes: object) -> Dataset:
    dataset = Dataset()
    dataset.update(attributes)
    return dataset
