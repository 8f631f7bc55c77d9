"""Finds the stack that a label file belongs to. No one link is reliable, so several are tried."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from medprep.converted import Geometries
from medprep.errors import InputError
from medprep.imaging.grid import Grid, Turn
from medprep.labels.annotation import StackReference
from medprep.labels.linking.by_path import NOT_SCANS
from medprep.labels.linking.tree import Survey
from medprep.labels.readers.label_map import is_default_grid
from medprep.labels.shapes.canvas import Canvas, Floats
from medprep.labels.shapes.layered import SAME_PLANE, Coverage, find_levels
from medprep.labels.shapes.stack_canvases import source_canvases
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.tables import Manifest

_SAME_VOXEL = 0.05  # of a voxel
_ABOUT_EQUAL = 0.9
_PARALLEL = 0.9999  # the cosine between normals that differ by rounding
_NO_IMAGE = InputError("no-image", "no converted stack fits it; convert the images it was drawn on")


class Guess(Enum):
    """What may link a volume whose name does not."""

    NONE = auto()
    SAME_GRID = auto()
    OVERLAP = auto()


@dataclass
class Link:
    """The stack that a label is for, and how it lies on it."""

    stack: str
    is_native: bool = False
    """Whether the label was drawn on this stack's own slices."""
    turn: Turn | None = None
    """Set if a volume's affine is ignored: what puts its axes in the order of the stack's."""
    notes: dict[str, str] = field(default_factory=dict)
    """What was guessed, by code."""
    is_same_grid: bool = False
    """Whether a volume's voxels are the stack's own, so that its values have no say in the link."""


class LinkError(InputError):
    """A label cannot be drawn, though it is known to be for one of some stacks."""

    def __init__(self, reason: str, message: str, stacks: list[str]) -> None:
        super().__init__(reason, message)
        self.stacks = stacks


class _SourceSlices(NamedTuple):
    """A stack's source slices."""

    slices: list[Canvas]
    coverage: Coverage


class StackMatcher:
    """Knows a manifest's stacks by their ids and by where they lie."""

    def __init__(
        self, manifest: Manifest, geometries: Geometries, pseudonyms: Pseudonyms | None
    ) -> None:
        self._uid: Callable[[str], str] = pseudonyms.uid if pseudonyms else str
        self._id: Callable[[str], str] = pseudonyms.id if pseudonyms else str
        self._by = defaultdict[tuple[str, str], set[str]](set)  # by a kind of id, and the id
        self._by_instance = defaultdict[str, list[str]](list)
        self.patients: dict[str, str] = {}
        """Of each stack."""
        self._originals = set[str]()  # the stacks that are no copies of another's files
        firsts = {}
        for row in manifest:
            is_new = row.is_converted and row.stack not in self.patients
            if is_new and row.stack in geometries and row.get("Modality") not in NOT_SCANS:
                geometry, self.patients[row.stack] = geometries[row.stack], row.patient
                if "copy" not in row.notes:
                    self._originals.add(row.stack)
                ids = {"series": row.series, "study": row.study}
                for kind_and_id in (ids | {"frame": geometry.frame_of_reference}).items():
                    self._by[kind_and_id].add(row.stack)
                for uid in {frame.sop_uid for frame in geometry.frames} - {""}:
                    self._by_instance[uid].append(row.stack)
                if position := geometry.frames[0].position:
                    firsts[row.stack] = position
        self._placed, self._firsts = list(firsts), np.reshape(list(firsts.values()), (-1, 3))

        @lru_cache(maxsize=32)
        def stack_of(stack: str) -> _SourceSlices:
            slices = source_canvases(geometries[stack])
            return _SourceSlices(slices, Coverage(slices))

        self._stack_of = stack_of

    def cited(self, reference: StackReference) -> list[str]:
        """Return the stacks whose images it cites most often."""
        counts = Counter[str]()
        for uid, count in reference.instances.items():
            counts.update(dict.fromkeys(self._by_instance.get(self._uid(uid), ()), count))
        return _best(counts, counts.__getitem__, share=1)

    def link_dicom(
        self, reference: StackReference, survey: Survey, is_named: Callable[[str], bool]
    ) -> Link:
        """Return the link by the images' UIDs, else the series, else by place in the patient.

        `is_named` says whether the file's path names a stack, which settles a tie.
        """

        def inside(stack: str, reach: float | None = None) -> float:
            return self._share(stack, survey.centres, reach)

        def on_slices(stack: str) -> float:
            return inside(stack, 2 * SAME_PLANE)

        def has_its_pixels(stack: str) -> bool:
            own, grid = self._stack_of(stack).slices[0].grid, reference.grid
            return bool(own and grid and np.allclose(own.spacing[1:], grid.spacing[1:], 1e-3))

        own = self.cited(reference) or self._having("series", reference.series)
        patient = self._id(reference.patient)
        stacks = own or [
            stack
            for stack in self._having("frame", reference.frames_of_reference)
            if inside(stack) and (not patient or self.patients[stack] in ("", patient))
        ]
        is_guess = not stacks
        if is_guess:  # the frame of reference may be wrong, or the images may have lost their UIDs
            related = self._having("study", [reference.study]) or sorted(self._by["study", ""])
            stacks = [s for s in related if self.patients[s] in ("", patient) and on_slices(s)]
        stack = _only(
            stacks, on_slices, has_its_pixels, inside, is_named, self._originals.__contains__
        )
        slices = self._stack_of(stack).slices
        if not all(canvas.grid for canvas in slices):
            message = "its images do not say where they lie in the patient"
            raise LinkError("no-geometry", message, [stack])
        if own and (grid := reference.grid):  # a SEG may cite its images and have another grid
            return Link(stack, has_its_pixels(stack) and _has_a_frame_a_slice(grid, survey, slices))
        if own:
            return Link(stack, is_native=True)
        cites_others = bool(reference.instances or reference.series)
        is_coarser = (survey.thickness or 0) > 1.5 * (slices[0].gap or np.inf)
        is_native = on_slices(stack) > inside(stack) / 2 and not (cites_others and is_coarser)
        if cites_others and not is_guess:
            note = "it cites images that are not here; these share their frame of reference"
            return Link(stack, is_native, notes={"other-series": note})
        note = "no UID of an image or series links it to this stack, but its slices fit"
        return Link(stack, is_native, notes={"matched-by-place": note})

    def link_volume(
        self, reference: StackReference, survey: Survey, named: Collection[str], guess: Guess
    ) -> Link:
        """Return the link by the file's name, or else by its grid as far as `guess` allows."""
        grid = reference.grid
        assert grid
        centres = survey.centres if len(survey.centres) else _corners(grid).mean(0, keepdims=True)

        def inside(stack: str) -> float:
            return self._share(stack, centres) if reference.is_placed else 0

        def is_aligned(stack: str) -> bool:
            return bool(inside(stack)) and _is_aligned(grid, self._stack_of(stack).slices)

        def turn(stack: str) -> Turn | None:
            return _turn_onto(grid, reference.is_placed, self._stack_of(stack).slices)

        def is_same(stack: str) -> bool:
            slices = self._stack_of(stack).slices
            return is_aligned(stack) and bool(turn(stack)) and _held_share(grid, slices) == 1

        def is_by_index(stack: str) -> bool:
            """Many series have one shape, so an affine that states a place is never overruled."""
            has_no_origin = not (reference.is_placed and grid.affine[:3, 3].any())
            slices = self._stack_of(stack).slices
            return bool(turn(stack)) and (has_no_origin or _is_evened_out(grid, slices))

        known = [stack for stack in sorted(named) if stack in self.patients]
        stacks = [stack for stack in known if inside(stack) or is_by_index(stack)]
        notes = {}
        if not stacks and guess is not Guess.NONE:
            places = grid.to_index(self._firsts)
            near = np.flatnonzero((np.abs(places - places.round()) < _SAME_VOXEL).all(axis=1))
            stacks = [self._placed[n] for n in near if is_aligned(self._placed[n])]
            if not stacks and guess is Guess.OVERLAP and len(set(self.patients.values())) == 1:
                stacks = [stack for stack in self.patients if inside(stack) or is_by_index(stack)]
            notes["matched-by-place"] = "its name is no id of this stack, but its grid fits"
        if known and not stacks:
            raise InputError(
                "no-image",
                f"its affine puts it off the images that its name fits, such as {known[0]}; "
                "convert those it was drawn on, or give it the affine of `convert -f nifti`",
            )
        scores = is_same, is_aligned, is_by_index, inside, lambda s: bool(turn(s))
        stack = _only(stacks, *scores, self._originals.__contains__)
        if is_same(stack):
            return Link(stack, is_native=True, notes=notes, is_same_grid=True)
        if is_by_index(stack):
            note = "its affine cannot place it, so its voxels were taken for the images' in order"
            return Link(stack, turn=turn(stack), notes=notes | {"assumed-grid": note})
        if not is_aligned(stack):
            notes["other-grid"] = "its voxels are not the images', so each pixel took the nearest"
        return Link(stack, is_aligned(stack), notes=notes)

    def _having(self, kind: str, uids: Iterable[str]) -> list[str]:
        return sorted({s for uid in uids if uid for s in self._by.get((kind, self._uid(uid)), ())})

    def _share(self, stack: str, points: Floats, reach: float | None = None) -> float:
        """Return the share of the points that a stack shows. A file without any fits anywhere."""
        held = self._stack_of(stack).coverage.holds(points, reach)
        return float(held.mean()) if len(held) else 1


def _only(stacks: list[str], *scores: Callable[[str], float]) -> str:
    """Return the one stack that is best by the first score that tells them apart."""
    for score in scores:
        stacks = _best(stacks, score, _ABOUT_EQUAL) if len(stacks) > 1 else stacks
    if len(stacks) > 1:
        raise LinkError(
            "ambiguous",
            f"it fits {len(stacks):,} stacks equally, such as {stacks[0]} and {stacks[1]}; name "
            "the file after its series' UID or folder, or convert only that series",
            stacks,
        )
    if not stacks:
        raise _NO_IMAGE
    return stacks[0]


def _best(stacks: Iterable[str], score: Callable[[str], float], share: float) -> list[str]:
    scores = {stack: score(stack) for stack in stacks}
    least = share * max(scores.values(), default=0)
    return sorted(stack for stack in scores if scores[stack] >= least)


def _corners(grid: Grid) -> Floats:
    return grid.to_patient(np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(grid.shape) - 1))


def _is_aligned(grid: Grid, slices: list[Canvas]) -> bool:
    """Return whether the slices' pixels are voxels of the grid, if that went on for ever."""
    ends = [canvas.grid for canvas in (slices[0], slices[len(slices) // 2], slices[-1])]
    if not (ends[0] and ends[1] and ends[2]):
        return False
    places = grid.to_index(np.concatenate([_corners(end) for end in ends if end]))
    first, below, beside = grid.to_index(ends[0].to_patient([(0, 0, 0), (0, 1, 0), (0, 0, 1)]))
    lengths = [np.abs(below - first).sum(), np.abs(beside - first).sum()]
    if len(slices) > 1:
        lengths.append(np.abs(places[-1] - places[7]).sum() / (len(slices) - 1))
    is_whole = bool(np.abs(places - places.round()).max() < _SAME_VOXEL)
    return is_whole and np.allclose(lengths, 1, 0, 0.01)


def _held_share(grid: Grid, slices: list[Canvas]) -> float:
    """Return the share of the slices whose middle is in the grid."""
    middle = (0, *((side - 1) / 2 for side in slices[0].source_size))
    places = grid.to_index([canvas.grid.to_patient(middle) for canvas in slices if canvas.grid])
    return float(((places > -0.5) & (places + 0.5 < grid.shape)).all(axis=1).mean())


def _is_evened_out(grid: Grid, slices: list[Canvas]) -> bool:
    """Return whether the grid is what a converter gives uneven or tilted slices.

    It is even and square, so only the first of the slices is in its place.
    """
    ends = [end[0].grid for end in (slices[:1], slices[-1:]) if _is_aligned(grid, end)]
    origins = [canvas.grid.affine[:3, 3] for canvas in slices if canvas.grid]
    if not (ends and ends[0]):
        return False
    places = ends[0].to_index(origins)
    even = np.outer(np.linspace(places[0, 0], places[-1, 0], len(places)), (1, 0, 0))
    return bool(np.abs(places - even).max() > 2 * SAME_PLANE)


def _has_a_frame_a_slice(grid: Grid, survey: Survey, slices: list[Canvas]) -> bool:
    """Return whether a SEG's frames are the slices' own, and not tilted or further apart."""
    own = slices[0].grid
    if not own or np.abs(grid.steps[0] @ own.steps[0]) < _PARALLEL:
        return False
    thickness, gap = survey.thickness or 0, max(canvas.gap or np.inf for canvas in slices)
    # Slices may be thicker than they are apart, so only the frames' positions can confirm it.
    apart = np.diff(find_levels(survey.centres @ grid.steps[0]))
    return not (thickness > 1.5 * gap and len(apart) and apart.min() > 0.9 * thickness)


def _turn_onto(grid: Grid, is_placed: bool, slices: list[Canvas]) -> Turn | None:
    """Return the turn that gives a volume the shape of the slices, if one does."""
    turns = [Turn(), Turn((2, 1, 0))]  # as ITK saves a stack's array, and as nibabel does
    if is_placed and not is_default_grid(grid):
        towards = slices[0].grid.orientation if slices[0].grid else "LPS"
        turns = [Turn.towards(grid.steps, towards)]
    shape = len(slices), *slices[0].source_size
    return next((turn for turn in turns if grid.turned(turn).shape == shape), None)
