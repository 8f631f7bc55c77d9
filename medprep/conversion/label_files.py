"""Recognises the label files in a tree for `scan`, and finds the stacks that they refer to."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from medprep.codes import OTHER_FILES
from medprep.errors import InputError
from medprep.file_formats import nifti_version
from medprep.imaging.stacks import Stack
from medprep.inputs.dicom.attributes import Attributes
from medprep.inputs.dicom.file import DicomFile
from medprep.inputs.dicom.kinds import modality_of
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.records import LabelFile
from medprep.sources.readers import Reader
from medprep.store.records import Record

_MOST_INSTANCES = 16  # enough to tell the stacks of a series apart
_REFERENCES = (
    "ReferencedFrameOfReferenceSequence",
    "RTReferencedStudySequence",
    "RTReferencedSeriesSequence",
    "ReferencedSeriesSequence",
)


def read_label_file(
    record: Record, open_source: Callable[[], Reader], pseudonyms: Pseudonyms | None
) -> LabelFile | None:
    """Return what a source refers to, if it is a label file. Ordinary images are not opened."""
    is_seg = record.image is not None and record.image.kind == "segmentation"
    if not (is_seg or record.reason in OTHER_FILES):
        return None
    with suppress(InputError, OSError), closing(open_source()) as reader:
        if format := _volume_format(reader.read(0, 4096)):
            return LabelFile(format)
        with closing(DicomFile(reader)) as file:
            return _references(file.attributes, pseudonyms.uid if pseudonyms else str)
    return None


class LabelTargets:
    """Collects, stack by stack, which of them each label file refers to."""

    def __init__(self, labels: dict[str, tuple[LabelFile, str]]) -> None:
        """`labels` gives each label file by its source's name, with its original path."""
        self._links = {source: _links(*found) for source, found in labels.items()}
        self._wanted = {key for links in self._links.values() for keys in links for key in keys}
        self._stacks: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def offer(self, stack: Stack) -> None:
        """Remember the stack under each of its ids and folders that some label file names."""
        if not self._wanted or stack.members[0].image.kind == "segmentation":
            return
        for _, _, image, path in stack.members:
            ids = image.instance, image.series, image.frame_of_reference, image.study, image.patient
            for key in self._wanted.intersection((*ids, *path.split("/")[:-1])):
                self._stacks[key][stack.name] = None

    def of(self, source: str) -> list[str]:
        """Return the names of the stacks found by a label file's most exact link."""
        for keys in self._links[source]:
            if found := sorted({name for key in keys for name in self._stacks.get(key, ())}):
                return found
        return []


def _links(label: LabelFile, path: str) -> list[tuple[str, ...]]:
    """Return what may name its images, the most exact first. A volume has only its path."""
    if label.format in ("RTSTRUCT", "SEG"):
        return [label.instances, label.series, label.frames_of_reference]
    folder, _, stem = path.rpartition("/")
    for extension in (".gz", ".nii", ".nrrd", ".nhdr", ".seg"):
        stem = stem.removesuffix(extension)
    return [(name,) for name in (stem, folder.rpartition("/")[2]) if name]


def _volume_format(head: bytes) -> str:
    return "NIfTI" if nifti_version(head) else "NRRD" if head.startswith(b"NRRD000") else ""


def _references(top: Attributes, disguise: Callable[[str], str]) -> LabelFile | None:
    if (format := modality_of(top).upper()) not in ("RTSTRUCT", "SEG"):
        return None
    items = list(_reference_items(top))
    lists = ("ContourImageSequence", "ReferencedInstanceSequence")
    images = [image for item in items for name in lists for image in item.items(name)]
    images = images[:: 1 + len(images) // _MOST_INSTANCES]

    def uids(keyword: str, holders: list[Attributes]) -> tuple[str, ...]:
        found = dict.fromkeys(holder.text(keyword) for holder in holders)
        return tuple(disguise(uid) for uid in found if uid)

    return LabelFile(
        format,
        uids("SeriesInstanceUID", items),
        uids("ReferencedSOPInstanceUID", images),
        uids("FrameOfReferenceUID", [top, *items]),
    )


def _reference_items(parent: Attributes) -> Iterator[Attributes]:
    for keyword in _REFERENCES:
        for item in parent.items(keyword):
            yield item
            yield from _reference_items(item)
