"""Finds the label files in a tree by their content, and reads them in workers.

The parent learns what each file holds, but unpacks none of its shapes. A `StoredShape` stands for
each, and carries it as bytes to the worker that draws it. Beyond a limit on the parent's memory it
carries nothing, and that worker reads the file again.
"""

import pickle
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from medprep.codes import NOT_IMAGES
from medprep.errors import InputError, MedprepError, UsageError
from medprep.imaging.grid import Grid, Turn
from medprep.labels.annotation import Annotation, Labels, StackReference
from medprep.labels.readers import format_of
from medprep.labels.readers.file import LabelFile, ReadOptions
from medprep.labels.shapes.canvas import Canvas, Floats, Region, Shape
from medprep.labels.shapes.layered import Layered, OnStack
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.job import Job, Loss
from medprep.runner.workers import Workers
from medprep.settings import Location
from medprep.sources.opening import open_tree
from medprep.sources.tree import Source
from medprep.store.destination import origin_of
from medprep.summary import Progress
from medprep.tables import Manifest

_MOST_CENTRES = 2000
_MOST_CARRIED = 256 << 20  # bytes of parsed shapes in the parent
_MOST_CARRIED_A_FILE = 32 << 20


@dataclass
class StoredShape:
    """A shape in a label file, and how it lies on its stack."""

    file: str
    stamp: str
    place: int
    """Among the file's annotations."""
    is_native: bool = False
    turn: Turn | None = None
    parsed = b""
    """The shape and its file's grid, pickled. It is no field, so that fingerprints leave it out."""

    def draw(self, canvas: Canvas) -> Region:
        raise TypeError("A stored shape has to be loaded before it is drawn.")

    def load(self, read: Callable[[str], Labels]) -> Shape:
        """Return the shape itself. If it is not carried, `read` gives what its file holds."""
        if self.parsed:
            shape, grid = cast(tuple[Shape, Grid | None], pickle.loads(self.parsed))
        else:
            shape, grid = _shape_and_grid(read(self.file).annotations[self.place])
        if not isinstance(shape, Layered):
            return shape
        by_index = grid.turned(self.turn) if grid and self.turn else None
        return OnStack(shape, self.is_native, by_index)


@dataclass
class Survey:
    """What the parent learns of one label file."""

    labels: Labels
    centres: Floats
    """Of its contours, or of its structures' slices, spread evenly."""
    thickness: float | None

    @property
    def shapes(self) -> list[StoredShape]:
        return [a.shape for a in self.labels.annotations if isinstance(a.shape, StoredShape)]


class LabelTree:
    """A label file, or a folder or archive that holds some. It can be pickled."""

    def __init__(
        self, src: Location, options: ReadOptions | None, pseudonyms: Pseudonyms | None
    ) -> None:
        """Without `options` its files will only be linked, so no shape is carried."""
        self.src, self.tree, self.is_drawn = src, open_tree(src), options is not None
        self._options, self._is_private = options or ReadOptions(), bool(pseudonyms)
        self.files: dict[str, Source] = {}
        """The label files by name, once they have been searched for."""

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
        found = [s for s in unknown if s.problem and s.problem[0] not in NOT_IMAGES]
        results = workers.map(_Recognise(self), (s for s in unknown if not s.problem))
        for done, (source, is_label) in enumerate(results, 1):
            found += [source] * is_label
            if progress:
                progress(done, len(unknown))
        if not found:
            raise UsageError(f"{self.src} holds no RTSTRUCT, SEG, NIfTI, NRRD or PNG mask.")
        self.files = {source.name: source for source in sorted(found, key=lambda s: s.name)}

    def survey(
        self,
        sources: Collection[Source],
        workers: Workers,
        progress: Progress | None,
        headers_only: bool,
    ) -> Iterator[tuple[Source, Survey | InputError]]:
        """Yield each file with what it holds, or with why it cannot be read, in any order."""
        surveys, room = workers.map(_Survey(self, headers_only), sources), _MOST_CARRIED
        for done, (source, survey) in enumerate(surveys, 1):
            for shape in survey.shapes if isinstance(survey, Survey) else ():
                if (room := room - len(shape.parsed)) < 0:
                    shape.parsed = b""
            yield source, survey
            if progress:
                progress(done, len(sources))

    def read(self, source: Source, headers_only: bool = False) -> Labels:
        """Return all that a label file holds, or raise InputError."""
        if source.problem:
            raise InputError(*source.problem)
        try:
            reader = self.tree.open(source)
        except OSError as error:
            raise InputError("unreadable", f"it cannot be opened: {error.strerror}") from None
        try:
            with closing(reader), warnings.catch_warnings(action="ignore"):
                file = LabelFile(Path(source.path), reader, self._options, headers_only)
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
    """Tells whether a file is a label file. One that cannot be opened may be, so it gets a row."""

    labels: LabelTree

    def prepare(self, batch: Sequence[Source]) -> None:
        self.labels.tree.fetch_ahead(batch, whole=False)

    def run(self, item: Source) -> bool:
        try:
            with closing(self.labels.tree.open(item, whole=False)) as reader:
                return bool(format_of(LabelFile(Path(item.path), reader, ReadOptions())))
        except (InputError, OSError):
            return True

    def recover(self, item: Source, loss: Loss) -> bool:
        return True


@dataclass
class _Survey(Job[Source, Survey | InputError]):
    """Reads a label file, for the parent."""

    labels: LabelTree
    headers_only: bool

    def run(self, item: Source) -> Survey | InputError:
        try:
            labels = self.labels.read(item, self.headers_only)
        except UsageError as error:  # an extra is missing, which stops only a run that draws
            if self.labels.is_drawn:
                raise
            return InputError("unreadable", str(error))
        except InputError as error:
            return InputError(error.reason, error.message)
        except MemoryError:
            return InputError("crashed", "it needs more memory; give fewer --jobs")
        layered = [a.shape for a in labels.annotations if isinstance(a.shape, Layered)]
        centres = np.concatenate([np.empty((0, 3)), *(shape.centres for shape in layered)])
        centres = centres[:: len(centres) // _MOST_CENTRES + 1].copy()
        _store_shapes(labels, item, carry=self.labels.is_drawn)
        return Survey(labels, centres, layered[0].thickness if layered else None)

    def recover(self, item: Source, loss: Loss) -> InputError:
        return InputError(loss.reason, loss.message)


def _store_shapes(labels: Labels, source: Source, carry: bool) -> None:
    """Replace each shape by a `StoredShape`, which carries it as long as the file's are small."""
    room = _MOST_CARRIED_A_FILE if carry and source.size <= _MOST_CARRIED_A_FILE else 0
    for place, annotation in enumerate(labels.annotations):
        if annotation.shape:
            stored = StoredShape(source.name, source.stamp, place)
            parsed = pickle.dumps(_shape_and_grid(annotation)) if room > 0 else b""
            if (room := room - len(parsed)) >= 0:
                stored.parsed = parsed
            annotation.shape = stored


def _shape_and_grid(annotation: Annotation) -> tuple[Shape, Grid | None]:
    shape, refers_to = annotation.shape, annotation.refers_to
    assert shape
    return shape, refers_to.grid if isinstance(refers_to, StackReference) else None


def _known_images(manifest: Manifest, origin: str, pseudonyms: Pseudonyms | None) -> set[str]:
    """Return the paths, under the folder `origin`, of the images that `convert` read there."""
    if not manifest.origin:
        return set()
    lead = f"{pseudonyms.path(origin) if pseudonyms else origin}/"
    rows = zip(*map(manifest.column, ("source", "Rows", "Modality")), strict=True)
    paths = (f"{manifest.origin}/{path}" for path, size, kind in rows if size and kind != "SEG")
    return {path.removeprefix(lead) for path in paths if path.startswith(lead)}
