"""A *naming*: a table's id columns, each read in one way, and the files that each id names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from medprep.codes import NOT_IMAGES
from medprep.tables.file_index import FileIndex, Fit
from medprep.tables.paths import is_number, without_point_zero
from medprep.tables.roles import Level, Role
from medprep.tables.table import is_blank

Ids = tuple[str, ...]
"""The cells of a row's id columns, with the finest last."""

HEADERS = {
    Level.FILE: "SOPInstanceUID",
    Level.SERIES: "SeriesInstanceUID",
    Level.STUDY: "StudyInstanceUID",
    Level.PATIENT: "PatientID",
}


@dataclass(frozen=True, eq=False)
class IdColumn:
    place: int
    name: str
    role: Role
    cells: list[str]
    depth: int | None = None
    """Of the folders that it names, if the other columns tell."""

    @cached_property
    def ids(self) -> list[str]:
        """Its distinct cells, less the blank."""
        return [text for text in dict.fromkeys(self.cells) if text]

    @cached_property
    def is_bare_numbers(self) -> bool:
        """Whether it holds numbers under a name that does not say of what."""
        return self.role is Role.ANY and all(map(is_number, self.ids))


class Part(NamedTuple):
    """One id column, read in one way."""

    column: IdColumn
    fit: Fit


@dataclass
class Naming:
    parts: list[Part]
    """The finest is last. The others say where to look for it."""
    rows: Counter[Ids]
    """How many rows have each id."""
    fitted: dict[Ids, list[int]] = field(default_factory=dict)
    """The files that each id fits, ambiguous or not."""
    found: dict[Ids, list[int]] = field(default_factory=dict)
    """The files of each id that names some without doubt."""
    ambiguous: dict[Ids, str] = field(default_factory=dict)
    """Why each of the other ids that fit files cannot be used."""
    chance: list[int] = field(default_factory=list)
    """The places of other columns, whose numbers are the names of files or folders by chance."""

    @property
    def finest(self) -> Part:
        return self.parts[-1]

    def mark_ambiguous(self, ids: Ids, why: str) -> None:
        """Move an id from `found` to `ambiguous`."""
        del self.found[ids]
        self.ambiguous[ids] = why

    @cached_property
    def score(self) -> tuple[int, int]:
        """How many rows name images, and how many more are ambiguous."""
        count = self.rows.__getitem__
        return sum(map(count, self.found)), sum(map(count, self.ambiguous))


def resolve(parts: list[Part], rows: Counter[Ids], files: FileIndex, files_only: bool) -> Naming:
    """Return the naming of these parts, with each id of `rows` found, ambiguous or neither."""
    naming, fit, reasons = Naming(parts, rows), parts[-1].fit, files.header("reason")
    fitting = intersect(parts, rows)
    for ids, fitted in (_without_patient(parts, rows, files) | fitting).items():
        images = [file for file in fitted if reasons[file] not in NOT_IMAGES]
        # An excluded file gives way to another of its name, and is not a rival to it.
        if images := [file for file in images if reasons[file] != "excluded"] or images:
            naming.fitted[ids] = images
            if doubt := fit.doubts.get(ids[-1]) or _why_ambiguous(
                files, fit, ids[-1], images, files_only
            ):
                naming.ambiguous[ids] = doubt
            else:
                naming.found[ids] = images
    return naming


def intersect(parts: Sequence[Part], rows: Collection[Ids]) -> dict[Ids, list[int]]:
    """Return the files that all cells of each id fit. A blank before the last cell fits any."""
    *context, (_, fit) = parts
    if not context or not fit.files:
        return {ids: fit.files[ids[-1]] for ids in rows if ids[-1] in fit.files}
    names: list[dict[int, list[str]]] = []
    for part in context:
        names.append(defaultdict(lambda: [""]))
        for text, files in part.fit.files.items():
            for file in files:
                names[-1][file].append(text)
    found = defaultdict(list)
    for text, files in fit.files.items():
        for file in files:
            for ids in product(*(of_file[file] for of_file in names), [text]):
                if ids in rows:
                    found[ids].append(file)
    return found


def repeated_ids(columns: Sequence[IdColumn], other: IdColumn) -> set[Ids]:
    """Return the ids of `columns` that stand beside several cells of another column."""
    rows = zip(*(column.cells for column in columns), strict=True)
    pairs = set(zip(rows, (without_point_zero(c).casefold() for c in other.cells), strict=True))
    owners = Counter(ids for ids, owner in pairs if not is_blank(owner))
    return {ids for ids, count in owners.items() if count > 1}


def _without_patient(
    parts: Sequence[Part], rows: Collection[Ids], files: FileIndex
) -> dict[Ids, list[int]]:
    """Return the images with a blank `PatientID` that the other cells of just one id fit."""
    at = next((n for n, part in enumerate(parts[:-1]) if part.fit.header == "PatientID"), None)
    if at is None:
        return {}
    cells = zip(files.header("PatientID"), files.header("status"), strict=True)
    if not (blank := [file for file, pair in enumerate(cells) if pair == ("", "ok")]):
        return {}
    anyone = Part(parts[at].column, replace(parts[at].fit, files={"?": blank}))
    claims = defaultdict(list)
    for ids in rows:
        claims[*ids[:at], "?", *ids[at + 1 :]].append(ids)
    found = intersect([*parts[:at], anyone, *parts[at + 1 :]], claims)
    return {claims[ids][0]: images for ids, images in found.items() if len(claims[ids]) == 1}


def _why_ambiguous(
    files: FileIndex, fit: Fit, text: str, images: list[int], files_only: bool
) -> str:
    """Return why these files cannot all be what one id names; blank if they can."""
    if len(images) == 1:
        return ""
    if fit.level is Level.FILE or files_only or text.endswith("_image"):
        rivals = [files.sources[images[0]], files.sources[images[-1]]]
    elif fit.header or len(rivals := files.folders_called(text, images)) < 2:
        return ""
    else:
        # Folders of one name, such as `p1/s1` and `p2/s1`, are one thing only if headers say so.
        cells = files.header(HEADERS.get(fit.level, "PatientID"))
        owners = {cells[file] for file in images} - {""}
        if len(owners) == 1 or (not owners and fit.level in (Level.PATIENT, Level.FOLDER)):
            return ""
    return f"the id fits both {rivals[0]} and {rivals[-1]}; give their paths, or more id columns"
