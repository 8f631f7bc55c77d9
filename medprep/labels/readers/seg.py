"""DICOM Segmentations: binary, fractional and label maps (PS3.3 A.51)."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from medprep.errors import InputError
from medprep.imaging.frame import Array
from medprep.inputs.dicom.file import DicomFile
from medprep.labels.annotation import Annotation, ImageReference, Labels, StackReference, clean_name
from medprep.labels.readers import dicom
from medprep.labels.readers.file import LabelFile
from medprep.labels.runs.codec import Size
from medprep.labels.shapes.flat import Bitmap
from medprep.labels.shapes.layered import find_thickness, slice_grid
from medprep.labels.shapes.voxels import RunCollector, Voxels
from medprep.lists import group_by
from medprep.records import Vector

if TYPE_CHECKING:
    from pydicom import Dataset

NAME = "SEG"
# Voxels, surfaces (which get a row that says so) and label maps.
_CLASSES = [b"1.2.840.10008.5.1.4.1.1.66.%d" % number for number in (4, 5, 7)]
_PHOTOMETRIC_INTERPRETATION = 0x00280004


class _Frame(NamedTuple):
    number: int
    segment: int | None  # a label map has none
    position: Vector  # blank unless it has all of position, orientation and spacing
    steps: Vector  # to the next row, then to the next column
    thickness: float | None
    sources: list[tuple[str, str]]  # SOP Instance UIDs, each with a frame from 0 or a blank


def matches(file: LabelFile) -> bool:
    return dicom.is_of_kind(file, *_CLASSES, b"SEG")


def read(file: LabelFile) -> Labels:
    """Return an annotation for each segment. Each frame is placed by its own position."""
    dataset, items = dicom.read_in_parts(file, "PerFrameFunctionalGroupsSequence")
    if "Rows" not in dataset:
        raise InputError("unsupported", "it holds no voxels; export it as a SEG or an RTSTRUCT")
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [None])[0]
    frames = [_describe(number, own, shared) for number, own in enumerate(items)]
    if len(frames) != int(dataset.get("NumberOfFrames") or 1):
        raise InputError("damaged", "it does not describe each of its frames; export it again")
    names = _segment_names(dataset)
    size = int(dataset.Rows), int(dataset.Columns)
    pixels = _pixel_reader(file, dataset, names)
    if all(frame.position for frame in frames):
        return _in_patient(frames, pixels, size, names, _reference(dataset, frames))
    return _on_images(frames, pixels, size, names)


def _describe(number: int, own: "Dataset", shared: "Dataset | None") -> _Frame:
    def numbers(macro: str, keyword: str) -> list[float]:
        items = dicom.items_of(own, macro) or dicom.items_of(shared, macro)
        return dicom.numbers(items[0], keyword).tolist() if items else []

    position = numbers("PlanePositionSequence", "ImagePositionPatient")
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing")
    place: tuple[Vector, Vector] = (), ()
    if (len(position), len(cosines), len(spacing)) == (3, 6, 2):
        down, across = [c * spacing[0] for c in cosines[3:]], [c * spacing[1] for c in cosines[:3]]
        place = tuple(position), (*down, *across)
    gaps = numbers("PixelMeasuresSequence", "SpacingBetweenSlices")
    gaps = gaps or numbers("PixelMeasuresSequence", "SliceThickness")
    groups = own, shared
    segments = [item for g in groups for item in dicom.items_of(g, "SegmentIdentificationSequence")]
    sources = [
        (dicom.code(source, "ReferencedSOPInstanceUID"), _source_frame(source))
        for group in groups
        for derivation in dicom.items_of(group, "DerivationImageSequence")
        for source in dicom.items_of(derivation, "SourceImageSequence")
    ]
    segment = int(segments[0].ReferencedSegmentNumber) if segments else None
    return _Frame(number, segment, *place, abs(gaps[0]) or None if gaps else None, sources)


def _source_frame(source: "Dataset") -> str:
    number = dicom.code(source, "ReferencedFrameNumber")
    return str(int(number) - 1) if number.isdecimal() else ""


def _segment_names(dataset: "Dataset") -> dict[int, str]:
    names = {}
    for segment in dataset.get("SegmentSequence") or ():
        kinds = segment.get("SegmentedPropertyTypeCodeSequence") or ()
        given = [
            dicom.text(segment, "SegmentLabel"),
            *(dicom.text(k, "CodeMeaning") for k in kinds),
        ]
        number = int(segment.SegmentNumber)
        names[number] = next(filter(None, map(clean_name, given)), str(number))
    if dicom.text(dataset, "SegmentationType") == "LABELMAP":
        for background in (0, dataset.get("PixelPaddingValue")):
            names.pop(background, None)
    return names


def _pixel_reader(
    file: LabelFile, dataset: "Dataset", names: dict[int, str]
) -> Callable[[_Frame], Array]:
    """Return a function that gives a frame's pixels as segment numbers."""
    image, kind = DicomFile(file.reader), dicom.text(dataset, "SegmentationType")
    # A label map may have a palette. Its numbers are wanted, and not their colours.
    image.attributes.elements[_PHOTOMETRIC_INTERPRETATION] = (b"CS", b"MONOCHROME2 ")
    least, padding = 1.0, dataset.get("PixelPaddingValue")
    if kind == "FRACTIONAL":
        least = (file.options.threshold or 0.5) * (dataset.get("MaximumFractionalValue") or 255)

    def pixels(frame: _Frame) -> Array:
        stored = image.frame(frame.number).stored
        if kind == "LABELMAP":
            return np.where(stored == padding, 0, stored) if padding else stored
        if frame.segment is None and len(names) != 1:
            raise InputError("damaged", "a frame does not say its segment; export it again")
        return (stored >= int(np.ceil(least - 1e-9))) * np.uint16(frame.segment or min(names))

    return pixels


def _in_patient(
    frames: list[_Frame],
    pixels: Callable[[_Frame], Array],
    size: Size,
    names: dict[int, str],
    whole: StackReference,
) -> Labels:
    annotations = []
    for alike in group_by(frames, lambda frame: tuple(round(step, 3) for step in frame.steps)):
        collector, cited = RunCollector(), defaultdict[int, Counter[str]](Counter)
        for frame in alike:
            for value in np.unique(collector.add(pixels(frame))).tolist():
                cited[value].update(uid for uid, _ in frame.sources if uid)
        _, _, position, steps, stated, _ = alike[0]
        grid = whole.grid = slice_grid(size, position, steps[:3], steps[3:])
        origins = np.array([frame.position for frame in alike])
        runs = collector.by_value()
        shapes = {value: Voxels(runs[value], grid, origins, stated) for value in runs}
        # Slice Thickness may be more than the spacing, and frames without voxels may be left out.
        seen = find_thickness(list(shapes.values()))
        for value, shape in shapes.items():
            shape.thickness = seen if seen and (not stated or seen < 1.9 * stated) else stated
            refers_to = replace(whole, instances=cited[value]) if cited[value] else whole
            annotations.append(Annotation(refers_to, names.get(value, str(value)), shape, value))
    drawn = {annotation.value for annotation in annotations}
    annotations += [Annotation(whole, names[n], None, n) for n in names if n not in drawn]
    return Labels(sorted(annotations, key=lambda annotation: annotation.value or 0), [whole])


def _on_images(
    frames: list[_Frame], pixels: Callable[[_Frame], Array], size: Size, names: dict[int, str]
) -> Labels:
    """Return annotations on the images that the frames cite, for a SEG without positions."""
    if not all(frame.sources for frame in frames):
        raise InputError("damaged", "a frame has no position and cites no image; export it again")
    images = {source: ImageReference(*source) for frame in frames for source in frame.sources}

    def annotations() -> Iterator[Annotation]:
        for frame in frames:
            collector = RunCollector()
            collector.add(pixels(frame))
            for value, runs in collector.by_value().items():
                name, shape = names.get(value, str(value)), Bitmap(size, runs)
                yield from (Annotation(images[s], name, shape, value) for s in frame.sources)
        for image in images.values():
            yield from (Annotation(image, name, None, value) for value, name in names.items())

    return Labels(list(annotations()), list(images.values()))


def _reference(dataset: "Dataset", frames: list[_Frame]) -> StackReference:
    whole = dicom.reference_of(dataset)
    for series in dataset.get("ReferencedSeriesSequence") or ():
        whole.series |= {dicom.text(series, "SeriesInstanceUID")} - {""}
        whole.instances.update(dicom.cited_images(series, "ReferencedInstanceSequence"))
    whole.instances.update(uid for frame in frames for uid, _ in frame.sources if uid)
    return whole
