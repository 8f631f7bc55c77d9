"""Finds the label files in a tree by their content, and reads them in workers.

The parent learns what each file holds, but none of its shapes: a `Stored` stands for each, and the
worker that draws it reads the file again. Only a lone, small file is handed on as it was parsed.
"""

import pickle
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from medprep.errors import InputError, MedprepError, UsageError
from medprep.imaging.grid import Turn
from medprep.labels.annotation import Labels, StackReference
from medprep.labels.readers import format_of
from medprep.labels.readers.file import LabelFile, ReadOptions
from medprep.labels.shapes.canvas import Canvas, Floats, Region, Shape
from medprep.labels.shapes.layered import Layered, OnStack
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.job import Job, Loss
from medprep.runner.workers import Workers
from medprep.sources.kinds import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import Location
from medprep.store.origin import origin_of
from medprep.summary import Progress
from medprep.tables import Manifest

_MOST_CENTRES = 2000
_MOST_HANDED_ON = 32 << 20  # bytes of a file, and of what was parsed from it


class Stored(msgspec.Struct):
    """A shape in a label file, and how it lies on its stack."""

    file: str
    stamp: str
    place: int
    """Among the file's annotations."""
    is_native: bool = False
    turn: Turn | None = None

    def draw(self, canvas: Canvas) -> Region:
        raise TypeError("A stored shape has to be loaded before it is drawn.")

    def load(self, labels: Labels) -> Shape:
        """Return the shape itself, from what its file holds."""
        annotation = labels.annotations[self.place]
        shape, refers_to = annotation.shape, annotation.refers_to
        assert shape is not None
        if not (isinstance(shape, Layered) and isinstance(refers_to, StackReference)):
            return shape
        by_index = refers_to.grid.turned(self.turn) if refers_to.grid and self.turn else None
        return OnStack(shape, self.is_native, by_index)


@dataclass
class Survey:
    """What the parent learns of one label file."""

    labels: Labels
    centres: Floats
    """Of its contours, or of its structures' slices, spread evenly."""
    thickness: float | None
    parsed: bytes = b""
    """All that it holds, pickled, if it is to be handed on."""


class LabelTree:
    """A label file, or a folder or archive that holds some. It can be pickled."""

    def __init__(self, src: Location, options: ReadOptions, pseudonyms: Pseudonyms | None) -> None:
        self.src, self.tree = src, open_tree(src)
        self._options, self._is_private = options, bool(pseudonyms)
        self.files: dict[str, Source] = {}
        """The label files by name, once they have been searched for."""
        self._parsed = b""

    def search(
        self,
        manifest: Manifest | None,
        pseudonyms: Pseudonyms | None,
        workers: Workers,
        progress: Progress | None,
    ) -> None:
        """Find the label files. What the manifest knows to be an image is not even opened."""
        images = _known_images(manifest, origin_of(self.src), pseudonyms) if manifest else set()
        sources = self.tree.walk(pseudonyms.name if pseudonyms else None)
        unknown = [source for source in sources if source.name not in images]
        found = [s for s in unknown if s.problem and s.problem[0] == "failed"]
        results = workers.map(_Recognise(self), (s for s in unknown if not s.problem))
        for done, (source, is_label) in enumerate(results, 1):
            found += [source] * is_label
            if progress:
                progress(done, len(unknown))
        if not found:
            raise UsageError(f"{self.src} holds no RTSTRUCT, SEG, NIfTI, NRRD or PNG mask.")
        self.files = {source.name: source for source in sorted(found, key=lambda s: s.name)}

    def survey(
        self, workers: Workers, progress: Progress | None
    ) -> Iterator[tuple[Source, Survey | InputError]]:
        """Yield each file with what it holds, or with why it cannot be read, in any order."""
        surveys = workers.map(_Survey(self), self.files.values())
        for done, (source, survey) in enumerate(surveys, 1):
            self._parsed = survey.parsed if isinstance(survey, Survey) else b""
            yield source, survey
            if progress:
                progress(done, len(self.files))

    def is_label_file(self, source: Source) -> bool:
        with closing(self.tree.open(source, whole=False)) as reader:
            return format_of(LabelFile(Path(source.path), reader, self._options)) is not None

    def read(self, source: Source) -> Labels:
        """Return all that a label file holds, or raise InputError."""
        if self._parsed:
            return cast(Labels, pickle.loads(self._parsed))
        if source.problem:
            raise InputError(*source.problem[1:])
        try:
            reader = self.tree.open(source)
        except OSError as error:
            raise InputError("unreadable", f"it cannot be opened: {error.strerror}") from None
        try:
            with closing(reader), warnings.catch_warnings(action="ignore"):
                file = LabelFile(Path(source.path), reader, self._options)
                if (format := format_of(file)) is None:
                    raise InputError("damaged", "it changed during the run; run the command again")
                return format.read(file)
        except (MedprepError, MemoryError):
            raise
        except Exception as error:  # four libraries parse these files, and each fails its own way
            cause = type(error).__name__ if self._is_private else str(error)[:200]
            raise InputError("damaged", f"it cannot be read ({cause}); export it again") from error


@dataclass
class _Recognise(Job[Source, bool]):
    """A file that cannot be opened may be a label file, so it gets a row."""

    labels: LabelTree

    def prepare(self, batch: Sequence[Source]) -> None:
        self.labels.tree.fetch_ahead(batch, whole=False)

    def run(self, item: Source) -> bool:
        try:
            return self.labels.is_label_file(item)
        except (InputError, OSError):
            return True

    def recover(self, item: Source, loss: Loss) -> bool:
        return True


@dataclass
class _Survey(Job[Source, Survey | InputError]):
    labels: LabelTree

    def run(self, item: Source) -> Survey | InputError:
        try:
            labels = self.labels.read(item)
        except InputError as error:
            return InputError(error.reason, error.message)
        except MemoryError:
            return InputError("crashed", "it needs more memory; give fewer --jobs")
        is_lone = len(self.labels.files) == 1 and item.size <= _MOST_HANDED_ON
        parsed = pickle.dumps(labels) if is_lone else b""
        layered = [a.shape for a in labels.annotations if isinstance(a.shape, Layered)]
        centres = np.concatenate([np.empty((0, 3)), *(shape.centres for shape in layered)])
        for place, annotation in enumerate(labels.annotations):
            annotation.shape = annotation.shape and Stored(item.name, item.stamp, place)
        thickness = layered[0].thickness if layered else None
        centres = centres[:: len(centres) // _MOST_CENTRES + 1].copy()
        return Survey(labels, centres, thickness, parsed if len(parsed) <= _MOST_HANDED_ON else b"")

    def recover(self, item: Source, loss: Loss) -> InputError:
        return InputError(loss.reason, loss.message)


def _known_images(manifest: Manifest, origin: str, pseudonyms: Pseudonyms | None) -> set[str]:
    """Return the paths, under the folder `origin`, of the images that `convert` read there."""
    if not manifest.origin:
        return set()
    lead = f"{pseudonyms.path(origin) if pseudonyms else origin}/"
    rows = zip(*map(manifest.column, ("source", "Rows", "Modality")), strict=True)
    paths = (f"{manifest.origin}/{path}" for path, size, kind in rows if size and kind != "SEG")
    return {path.removeprefix(lead) for path in paths if path.startswith(lead)}
