"""The one linker: reads label files, and says which stack or images each is for."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap

from medprep.converted import Geometries
from medprep.errors import InputError
from medprep.labels.annotation import Annotation, ImageReference, Labels, StackReference
from medprep.labels.linking.by_path import Named, name_images, name_stacks
from medprep.labels.linking.by_place import Guess, Link, LinkError, StackMatcher
from medprep.labels.linking.tree import LabelTree, StoredShape, Survey
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.workers import Workers
from medprep.sources.tree import Source
from medprep.store.destination import origin_of
from medprep.summary import Progress
from medprep.tables import Join, Manifest, ManifestRow, join_names

_VOLUME_ENDINGS = (".nii", ".nii.gz", ".nrrd")
UNLINKED = StackReference()
"""Takes the place of a reference, which is large, once it has served."""


@dataclass
class LinkedFile:
    """A label file, and where its annotations belong."""

    source: Source
    labels: Labels = field(default_factory=lambda: Labels([], []))
    problem: InputError | None = None
    parts: dict[str | ManifestRow, list[Annotation]] = field(default_factory=dict)
    """By stack or image."""
    candidates: list[str] = field(default_factory=list)
    """The stacks that it may be for, if it has a problem."""
    notes: dict[str, str] = field(default_factory=dict)
    patient: str = ""
    id_in_name: str = ""
    """The part of its name that names its images."""
    needs_voxels: bool = False
    """Whether it is a volume whose header alone does not settle its link."""

    @property
    def stacks(self) -> list[str]:
        """Those that it is for, or else may be for."""
        own = {where if isinstance(where, str) else where.stack for where in self.parts}
        return sorted(own or self.candidates)


class Linker:
    """Links the files of a tree to a manifest's stacks and images. Without one, it only reads."""

    def __init__(
        self,
        tree: LabelTree,
        manifest: Manifest | None,
        geometries: Callable[[], Geometries] | None,
        pseudonyms: Pseudonyms | None,
    ) -> None:
        """`geometries` is called only if some file is for a whole stack."""
        self._tree, self._manifest = tree, manifest
        self._geometries, self._pseudonyms = geometries, pseudonyms

    def link(self, workers: Workers, progress: Progress | None = None) -> list[LinkedFile]:
        """Return each file with all that it holds."""
        return self._link(self._tree.files.values(), workers, progress, headers_only=False)

    def link_quickly(self, workers: Workers, progress: Progress | None = None) -> list[LinkedFile]:
        """Return the same links, having read a volume's voxels only where they could matter."""
        files = self._link(self._tree.files.values(), workers, progress, headers_only=True)
        again = [file.source for file in files if file.needs_voxels]
        settled = [file for file in files if not file.needs_voxels]
        return settled + self._link(again, workers, progress, headers_only=False)

    def _link(
        self,
        sources: Collection[Source],
        workers: Workers,
        progress: Progress | None,
        headers_only: bool,
    ) -> list[LinkedFile]:
        surveys = self._tree.survey(sources, workers, progress, headers_only)
        files = sorted(starmap(self._linked, surveys), key=lambda file: file.source.name)
        if self._manifest:
            _link_to_images(files, self._manifest, self._pseudonyms)
        return files

    def _linked(self, source: Source, survey: Survey | InputError) -> LinkedFile:
        if isinstance(survey, InputError):
            is_volume = self._manifest and source.path.lower().endswith(_VOLUME_ENDINGS)
            named = self._named[source.name].stacks if is_volume else ()
            return LinkedFile(source, problem=survey, candidates=list(named))
        file = LinkedFile(source, survey.labels)
        for reference in survey.labels.references:
            if isinstance(reference, StackReference):
                file.patient, file.needs_voxels = reference.patient, reference.is_volume
                try:
                    if self._manifest:
                        self._link_to_stacks(file, reference, survey)
                except InputError as error:
                    file.problem = InputError(error.reason, error.message)
                    file.candidates = error.stacks if isinstance(error, LinkError) else []
        return file

    def _link_to_stacks(self, file: LinkedFile, reference: StackReference, survey: Survey) -> None:
        matcher, name = self._matcher, file.source.name
        if reference.is_volume:
            stacks, file.id_in_name = self._named[name]
            link = matcher.link_volume(reference, survey, stacks, self._guess(file))
            file.needs_voxels = not link.is_same_grid
        else:
            link = matcher.link_dicom(reference, survey, lambda s: s in self._named[name].stacks)
        file.notes, file.patient = link.notes, matcher.patients[link.stack] or link.stack
        file.parts[link.stack] = []
        for annotation in file.labels.annotations:
            # One structure set may hold the structures of several series.
            assert isinstance(annotation.refers_to, StackReference)
            cited = matcher.cited(annotation.refers_to)
            own = Link(cited[0], True) if len(cited) == 1 and cited != [link.stack] else link
            if isinstance(annotation.shape, StoredShape):
                annotation.shape.is_native, annotation.shape.turn = own.is_native, own.turn
            file.parts.setdefault(own.stack, []).append(annotation)
            annotation.refers_to = UNLINKED
        file.labels.references = []

    def _guess(self, file: LinkedFile) -> Guess:
        """Return how far a volume's grid alone may link it.

        Where other files are named by ids, one with an unknown id is for images that are not here.
        """
        if len(self._tree.files) == 1 or not re.search("[0-9]", file.source.path):
            return Guess.OVERLAP
        return Guess.NONE if self._are_named else Guess.SAME_GRID

    @cached_property
    def _are_named(self) -> bool:
        return any(named.stacks for named in self._named.values())

    @cached_property
    def _named(self) -> dict[str, Named]:
        assert self._manifest
        src, files = self._tree.src, self._tree.files
        lead = origin_of(src).rpartition("/")[0 if os.path.isfile(src) else 2]
        paths = [f"{lead}/{source.path}" for source in files.values()]
        return dict(zip(files, name_stacks(paths, self._manifest, self._pseudonyms), strict=True))

    @cached_property
    def _matcher(self) -> StackMatcher:
        assert self._manifest
        assert self._geometries
        return StackMatcher(self._manifest, self._geometries(), self._pseudonyms)


def _link_to_images(
    files: Sequence[LinkedFile], manifest: Manifest, pseudonyms: Pseudonyms | None
) -> None:
    """Link the files that are for single images: by the UID that they cite, or by their path."""
    pairs = [(f, r) for f in files for r in f.labels.references if isinstance(r, ImageReference)]
    if pictures := [(file, image) for file, image in pairs if not image.id]:
        paths = [file.source.path for file, _ in pictures]
        _link_by_join(pictures, name_images(paths, manifest, pseudonyms))
    if citing := [(file, image) for file, image in pairs if image.id]:
        uids, frames = [image.id for _, image in citing], [image.frame for _, image in citing]
        joined = join_names(
            uids, manifest, frames=frames, pseudonyms=pseudonyms, what="SEG", required=False
        )
        _link_by_join(citing, joined)


def _link_by_join(pairs: Sequence[tuple[LinkedFile, ImageReference]], joined: Join) -> None:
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
