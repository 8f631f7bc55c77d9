"""From label files to the stacks and images that they land on."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from medprep.converted import Converted
from medprep.errors import InputError
from medprep.labels.annotation import Annotation, ImageReference, Labels, StackReference, clean_name
from medprep.labels.masks.classes import Classes
from medprep.labels.masks.linking import Guess, Link, Linker
from medprep.labels.masks.paths import Named, name_images, name_stacks, stem_of
from medprep.labels.masks.search import LabelTree, StoredShape, Survey
from medprep.labels.masks.targets import Target, Targets
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.workers import Workers
from medprep.sources.tree import Source
from medprep.store.origin import origin_of
from medprep.summary import Progress
from medprep.tables import Join, ManifestRow, join_names

_BACKGROUND = (
    "it is the file's first channel, which looks like a softmax's background; "
    "to leave it out, name the others, as in --class liver=2"
)
_UNLINKED = StackReference()  # takes the place of a reference, which is large, once it has served


@dataclass
class PlacedFile:
    """A label file, and where its annotations belong."""

    source: Source
    labels: Labels = field(default_factory=lambda: Labels([], []))
    problem: InputError | None = None
    parts: dict[str | ManifestRow, list[Annotation]] = field(default_factory=dict)
    """By stack or image."""
    notes: dict[str, str] = field(default_factory=dict)
    patient: str = ""
    id_in_name: str = ""
    """The part of its name that names its images."""


def place_files(
    tree: LabelTree,
    manifest: Converted | None,
    pseudonyms: Pseudonyms | None,
    workers: Workers,
    progress: Progress | None,
) -> list[PlacedFile]:
    """Return what each file holds and, with a manifest, the stack or images that it is for."""
    stacks = _StackFinder(tree, manifest, pseudonyms) if manifest else None
    files = []
    for source, survey in tree.survey(workers, progress):
        files.append(file := PlacedFile(source))
        try:
            if isinstance(survey, InputError):
                raise survey
            file.labels = survey.labels
            for reference in survey.labels.references:
                if isinstance(reference, StackReference):
                    file.patient = reference.patient
                    if stacks:
                        stacks.place(file, reference, survey)
        except InputError as error:
            file.problem = InputError(error.reason, error.message)
    files.sort(key=lambda file: file.source.name)
    if manifest:
        _place_on_images(files, manifest, pseudonyms)
    unnamed = [file for file in files if file.labels.is_numbered and not file.problem]
    for file in unnamed:  # so that `--class` can pick a structure by its file
        for annotation in file.labels.annotations:
            annotation.other_name = clean_name(_own_name(file) or _folder_name(file))
    _name_by_file(unnamed)
    return files


def file_targets(files: Sequence[PlacedFile], classes: Classes) -> Targets:
    """Return a target for each labelled stack or image, and one for each file that failed."""
    on_target = defaultdict[str | ManifestRow, list[PlacedFile]](list)
    for file in files:
        for where in file.parts:
            on_target[where].append(file)
    targets = [_target(where, own, classes) for where, own in on_target.items()]
    numbers = classes.by_value  # the classes that any label map without names could have
    for file in files:
        if file.labels.is_numbered and file.parts:
            numbers.update(*map(classes.of, file.labels.annotations))
    names = classes.in_order()
    if targets and not names:  # every label map is blank
        names, numbers = ["1"], {"1"}
    for target, own in zip(targets, on_target.values(), strict=True):
        _add_absent(target, own, numbers, names, classes)
    failed = [
        Target(file.source.name, {"": []}, file.problem, label_files={"": file.source.name})
        for file in files
        if file.problem
    ]
    return Targets([*targets, *failed], names)


def count_patients(files: Sequence[PlacedFile]) -> dict[str, int]:
    """Return how many patients have each structure. One that was never drawn does not count."""
    patients = defaultdict[str, set[str]](set)
    for file in files:
        for annotation in file.labels.annotations:
            having = patients[annotation.class_name]
            if annotation.shape:
                having.add(file.patient or file.source.name)
    return {name: len(having) for name, having in patients.items()}


class _StackFinder:
    """Places the label files that are for whole stacks."""

    def __init__(self, tree: LabelTree, manifest: Converted, pseudonyms: Pseudonyms | None) -> None:
        self._manifest, self._pseudonyms = manifest, pseudonyms
        self._is_one_file = len(tree.files) == 1
        lead = origin_of(tree.src).rpartition("/")[0 if os.path.isfile(tree.src) else 2]
        self._paths = {name: f"{lead}/{source.path}" for name, source in tree.files.items()}

    def place(self, file: PlacedFile, reference: StackReference, survey: Survey) -> None:
        """Give a file its parts, or raise InputError."""
        if reference.is_volume:
            stacks, file.id_in_name = self._named[file.source.name]
            link = self._linker.link_volume(reference, survey, stacks, self._guess(file))
        else:
            link = self._linker.link_dicom(
                reference, survey, lambda s: s in self._named[file.source.name].stacks
            )
        file.notes, file.patient = link.notes, self._linker.patients[link.stack] or link.stack
        file.parts[link.stack] = []
        for annotation in file.labels.annotations:
            # One structure set may hold the structures of several series.
            assert isinstance(annotation.refers_to, StackReference)
            cited = self._linker.cited(annotation.refers_to)
            own = Link(cited[0], True) if len(cited) == 1 and cited != [link.stack] else link
            if isinstance(annotation.shape, StoredShape):
                annotation.shape.is_native, annotation.shape.turn = own.is_native, own.turn
            file.parts.setdefault(own.stack, []).append(annotation)
            annotation.refers_to = _UNLINKED
        file.labels.references = []

    def _guess(self, file: PlacedFile) -> Guess:
        """Return how far a volume's grid alone may link it.

        Where other files are named by ids, one with an unknown id is for images that are not here.
        """
        if self._is_one_file or not re.search("[0-9]", file.source.path):
            return Guess.OVERLAP
        return Guess.NONE if self._are_named else Guess.SAME_GRID

    @cached_property
    def _are_named(self) -> bool:
        return any(named.stacks for named in self._named.values())

    @cached_property
    def _named(self) -> dict[str, Named]:
        named = name_stacks(list(self._paths.values()), self._manifest, self._pseudonyms)
        return dict(zip(self._paths, named, strict=True))

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self._manifest, self._manifest.geometries, self._pseudonyms)


def _place_on_images(
    files: Sequence[PlacedFile], manifest: Converted, pseudonyms: Pseudonyms | None
) -> None:
    """Place the files that are for single images: by the UID that they cite, or by their path."""
    pairs = [(f, r) for f in files for r in f.labels.references if isinstance(r, ImageReference)]
    if pictures := [(file, image) for file, image in pairs if not image.id]:
        paths = [file.source.path for file, _ in pictures]
        _place_by_join(pictures, name_images(paths, manifest, pseudonyms))
    if citing := [(file, image) for file, image in pairs if image.id]:
        uids, frames = [image.id for _, image in citing], [image.frame for _, image in citing]
        joined = join_names(
            uids, manifest, frames=frames, pseudonyms=pseudonyms, what="SEG", required=False
        )
        _place_by_join(citing, joined)


def _place_by_join(pairs: Sequence[tuple[PlacedFile, ImageReference]], joined: Join) -> None:
    """Give each file the image of its row in the join, or the problem that there is none."""
    by_image = defaultdict(list)
    for file in {id(file): file for file, _ in pairs}.values():
        for annotation in file.labels.annotations:
            by_image[annotation.refers_to].append(annotation)
    for row, (file, reference) in enumerate(pairs):
        try:
            image = joined.image(row)
        except InputError as error:
            advice = "no converted image fits its name or UIDs; name it like its image's file"
            file.problem = InputError("no-image", advice) if error.reason == "no-image" else error
            continue
        file.parts.setdefault(image, []).extend(by_image[reference])
        file.patient, file.id_in_name = image.patient, joined.ids[row].rpartition("/")[2]


def _name_by_file(files: Sequence[PlacedFile]) -> None:
    """Name binary masks after their files, if several of them lie on one stack or image.

    TotalSegmentator writes `liver.nii.gz` beside `spleen.nii.gz`, and each holds the value 1.
    """
    if any(len(file.labels.annotations) > 1 for file in files):
        return
    pairs = [
        (where, file)
        for file in files
        for where in file.parts or [file.source.path.rpartition("/")[0]]
    ]
    count = len({where for where, _ in pairs})
    ways = _own_name, _folder_name, _top_folder_name
    way = next((way for way in ways if len({(w, way(file)) for w, file in pairs}) > count), None)
    for file in files:
        if way and (name := clean_name(way(file))):
            file.labels.is_numbered = False
            if not file.labels.annotations:
                file.labels.annotations.append(Annotation(_UNLINKED, name, None))
                file.parts = dict.fromkeys(file.parts, file.labels.annotations)
            file.labels.annotations[0].class_name = name
            file.notes = file.notes | {"named-by-file": "its class is named after its file"}


def _own_name(file: PlacedFile) -> str:
    return stem_of(file.source.path).replace(file.id_in_name, "", 1).strip("_-. ")


def _folder_name(file: PlacedFile) -> str:
    return ("/" + file.source.path).split("/")[-2]


def _top_folder_name(file: PlacedFile) -> str:
    return file.source.path.rpartition("/")[0].partition("/")[0]


def _target(where: str | ManifestRow, files: Sequence[PlacedFile], classes: Classes) -> Target:
    """Return the target of a stack or an image, with all that its label files have for it."""
    target = Target(where if isinstance(where, str) else where.source)
    label_files, notes = dict[str, str](), dict[str, dict[str, str]]()
    target.label_files, target.notes = label_files, notes
    for file in files:
        target.add(file.parts[where], classes)
        for name in {name for annotation in file.parts[where] for name in classes.of(annotation)}:
            notes.setdefault(name, {}).update(file.notes)
            if label_files.setdefault(name, file.source.name) != file.source.name:
                notes[name]["joined"] = f"{file.source.name} has it too, and the two were joined"
        if file.labels.has_background:
            for name in classes.of(file.labels.annotations[0]):
                notes[name]["background-channel"] = _BACKGROUND
    if isinstance(where, str):
        target.stack = where
        for name, annotations in target.by_class.items():
            if not any(annotation.shape for annotation in annotations):
                notes[name]["not-drawn"] = "the label file lists it, and holds nothing of it"
        return target
    try:
        target.size = where.source_size
        target.land_on(where)
    except InputError as error:
        target.problem = error
    return target


def _add_absent(
    target: Target,
    files: Sequence[PlacedFile],
    numbers: set[str],
    names: list[str],
    classes: Classes,
) -> None:
    """Give a target the classes that its label maps have a value for, and no voxel of."""
    assert target.label_files is not None
    assert target.notes is not None
    for file in files:
        declared = {name for listed in file.labels.classes for name in classes.named(listed)}
        for name in (numbers if file.labels.is_numbered else declared).intersection(names):
            if name not in target.by_class:
                target.by_class[name], target.label_files[name] = [], file.source.name
                note = {"absent": "no voxel has its value, so its masks are empty"}
                target.notes[name] = {} if target.source else file.notes | note
