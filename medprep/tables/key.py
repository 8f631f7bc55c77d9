"""Finds a table's key: the columns that name images, and the way in which each one does.

One way serves a whole column, the one that explains the most rows. Otherwise the id `12` could be a
file in one row and a patient in the next.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

from medprep.tables.naming import Files, Fit
from medprep.tables.paths import is_number
from medprep.tables.roles import NUMBERS, Level, Role

log = logging.getLogger(__name__)

Ids = tuple[str, ...]
"""The cells of a row's key, with the finest last."""
Way = Callable[[], Fit]

_HEADERS = {
    Level.FILE: "SOPInstanceUID",
    Level.SERIES: "SeriesInstanceUID",
    Level.STUDY: "StudyInstanceUID",
    Level.PATIENT: "PatientID",
}
_ENDINGS = {"_image": Role.FILE, "_study": Role.STUDY, "_series": Role.SERIES}
# Such a file gives way to an image of the same name, and is not a rival to it.
_BYSTANDERS = {"excluded", "not-dicom", "not-image", "no-pixels", "not-a-file", "link-loop"}


@dataclass(frozen=True, eq=False)
class IdColumn:
    place: int
    name: str
    role: Role
    cells: list[str]

    @cached_property
    def ids(self) -> list[str]:
        """Its distinct cells, less the blank."""
        return [text for text in dict.fromkeys(self.cells) if text]


class Part(NamedTuple):
    """One column of a key, read in one way."""

    column: IdColumn
    fit: Fit


@dataclass
class Key:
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

    @property
    def finest(self) -> Part:
        return self.parts[-1]

    @cached_property
    def score(self) -> tuple[int, int]:
        """How many rows name images, and how many more are ambiguous."""
        count = self.rows.__getitem__
        return sum(map(count, self.found)), sum(map(count, self.ambiguous))


class KeyFinder:
    def __init__(self, files: Files, files_only: bool) -> None:
        self._files, self._files_only = files, files_only
        self._fits: dict[tuple[IdColumn, int], Fit] = {}

    def given(self, columns: Sequence[IdColumn]) -> Key:
        """Return the key of all these columns, which the user named."""
        finest = min(reversed(columns), key=_role_rank)
        if finest.role is Role.ANY:
            finest = next((column for column in columns if column.role in NUMBERS), finest)
        context = [self._context(column) for column in columns if column is not finest]
        return self._best(finest, context)

    def unaided(self, columns: Sequence[IdColumn]) -> Key | None:
        """Return the finest key that these columns make, or None if none of them fits an image."""
        for column in columns:
            if column.role is Role.SOURCE and (key := self._best(column)).found:
                return key
        numbers = sorted((c for c in columns if c.role in NUMBERS and c.ids), key=_role_rank)
        alone = [
            self._best(column, files_only=self._files_only and not numbers)
            for column in columns
            if column.role not in (*NUMBERS, Role.SOURCE)
        ]
        fitting = [key for key in alone if any(key.score) and not _is_chance(key, alone)]
        if not fitting:
            return None
        best, *coarser = sorted(fitting, key=_rank)
        context = []
        if not best.finest.fit.header.endswith("UID"):  # a UID needs no help
            parts = (self._context(key.finest.column) for key in reversed(coarser))
            context = [part for part in parts if self._agrees(part, best.finest)]
        if numbers and best.finest.fit.level is not Level.FILE:
            return self._best(numbers[0], [*context, best.finest])
        key = self._best(best.finest.column, context) if context or numbers else best
        _doubt_repeated_ids(key, columns)
        return key

    def _best(
        self, column: IdColumn, context: Sequence[Part] = (), files_only: bool | None = None
    ) -> Key:
        """Return the key in which `column` is read in the way that explains the most rows."""
        rows = Counter(zip(*(part.column.cells for part in context), column.cells, strict=True))
        complete = sum(count for ids, count in rows.items() if ids[-1])
        best = Key([*context, Part(column, Fit("", Level.FILE))], rows)
        for fit in self._ways(column, self._files_only if files_only is None else files_only):
            key = self._resolve([*context, Part(column, fit)], rows)
            if key.score > best.score:
                best = key
            elif key.score == best.score and key.found:
                _weigh_rival(best, key)
            if best.score[0] == complete and not _may_have_rivals(column):
                break
        return best

    def _context(self, column: IdColumn) -> Part:
        """Return a column read as the series, study, patient or folder that a finer one is in."""
        role = Role.CASE if column.role in (Role.ANY, Role.SOURCE) else column.role
        ways = self._ways(column if role is column.role else replace(column, role=role), False)
        return Part(column, max(ways, key=lambda fit: len(fit.files)))

    def _agrees(self, context: Part, finest: Part) -> bool:
        """Whether two columns mostly name the same files, in the rows where both name some."""
        if context.fit.level is Level.FILE:
            return False
        pairs = set(zip(context.column.cells, finest.column.cells, strict=True))
        both = Counter(p for p in pairs if p[0] in context.fit.files and p[1] in finest.fit.files)
        agreeing = len(_intersect([context, finest], both))
        # A header does not fit by chance, as a folder that is named by a number may.
        return agreeing * 2 >= len(both) or bool(context.fit.header)

    def _ways(self, column: IdColumn, files_only: bool) -> Iterator[Fit]:
        """Yield the ways that a column's role allows, with the likeliest first."""
        fitted = False
        for number, way in enumerate(self._allowed(column.role, column.ids, files_only)):
            if (column, number) not in self._fits:
                self._fits[column, number] = way()
            fitted = fitted or bool(self._fits[column, number].files)
            yield self._fits[column, number]
        if column.role is Role.FILE and not fitted and not all(map(is_number, column.ids)):
            # An "image" may be a volume, and so a folder.
            yield from self._ways(replace(column, role=Role.CASE), files_only)
        if column.role not in NUMBERS and any(t.endswith(tuple(_ENDINGS)) for t in column.ids):
            yield self._by_ending(column, files_only)

    def _allowed(self, role: Role, ids: Collection[str], files_only: bool) -> list[Way]:
        files = self._files

        def header(level: Level) -> Way:
            return partial(files.by_header, ids, _HEADERS[level], level)

        path = partial(files.by_path, ids)
        named = (files.by_folder_and_stem, files.by_frame_name, files.by_output_name)
        of_files: list[Way] = [header(Level.FILE), path, *(partial(way, ids) for way in named)]
        folder = partial(files.by_folder, ids)
        of_groups: list[Way] = [*map(header, list(_HEADERS)[1:]), partial(folder, Level.FOLDER)]
        stem, instance, place = (
            partial(files.by_number, ids, name) for name in ("", "InstanceNumber", "slice")
        )
        ways: dict[Role, list[Way]] = {
            Role.SOURCE: [path],
            Role.FILE: of_files,
            Role.ANY: of_files if files_only else of_files + of_groups,
            Role.CASE: of_groups + of_files,
            Role.FOLDER: of_groups[-1:],
            Role.INSTANCE_NUMBER: [instance, stem],
            Role.SLICE_NUMBER: [stem, instance],
            Role.SLICE: [stem, instance, place],
        }
        if role in ways:
            return ways[role]
        return [header(Level[role.name]), partial(folder, Level[role.name])]

    def _by_ending(self, column: IdColumn, files_only: bool) -> Fit:
        """Read `abc_image` as the image `abc`, and `abc_study` as the study."""
        joined = Fit("", Level.FILE)
        for ending, role in _ENDINGS.items():
            ids = [text.removesuffix(ending) for text in column.ids if text.endswith(ending)]
            ways = self._ways(IdColumn(column.place, column.name, role, ids), files_only)
            if ids and (fit := max(ways, key=lambda fit: len(fit.files))).files:
                joined.way = f"{joined.way}{joined.way and ' or '}{fit.way} before `{ending}`"
                joined.level = fit.level
                joined.files |= {text + ending: files for text, files in fit.files.items()}
                joined.before_ending |= {text + ending: fit for text in fit.files}
        return joined

    def _resolve(self, parts: list[Part], rows: Counter[Ids]) -> Key:
        key, fit = Key(parts, rows), parts[-1].fit
        for ids, files in _intersect(parts, rows).items():
            if len(files) > 1:
                reasons = self._files.header("reason")
                files = [file for file in files if reasons[file] not in _BYSTANDERS] or files
            key.fitted[ids] = files
            if doubt := fit.doubts.get(ids[-1]) or self._doubt(fit, ids[-1], files):
                key.ambiguous[ids] = doubt
            else:
                key.found[ids] = files
        return key

    def _doubt(self, fit: Fit, text: str, files: list[int]) -> str:
        """Return why these files cannot all be what one id names; blank if they can."""
        if len(files) == 1:
            return ""
        if fit.level is Level.FILE or self._files_only or text.endswith("_image"):
            first, last = (self._files.sources[files[end]] for end in (0, -1))
            return f"the id fits both {first} and {last}; give their paths, or more id columns"
        if fit.header:
            return ""
        # Folders of one name, such as `p1/s1` and `p2/s1`, are one thing only if headers say so.
        homes = self._files.homes(text, files)
        cells = self._files.header(_HEADERS.get(fit.level, "PatientID"))
        owners = {cells[file] for file in files} - {""} if len(homes) > 1 else {""}
        if len(owners) == 1 or (not owners and fit.level in (Level.PATIENT, Level.FOLDER)):
            return ""
        return f"the id fits both {homes[0]} and {homes[-1]}; give their paths, or more id columns"


def _intersect(parts: Sequence[Part], rows: Collection[Ids]) -> dict[Ids, list[int]]:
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


def _may_have_rivals(column: IdColumn) -> bool:
    """Whether two ways could both explain a column by chance, as with small numbers."""
    return column.role in NUMBERS or (column.role is Role.ANY and all(map(is_number, column.ids)))


def _weigh_rival(best: Key, rival: Key) -> None:
    """Say where two ways explain equally many rows, and reach different files."""
    (column, fit), other = best.finest, rival.finest.fit
    differing = [ids for ids, files in best.found.items() if rival.found.get(ids, files) != files]
    if not differing or not _may_have_rivals(column) or fit.level is not Level.FILE:
        return
    if column.role in (Role.INSTANCE_NUMBER, Role.SLICE_NUMBER):  # the name decides
        log.warning(
            "'%s' is read as the %s. As the %s it would name other images.",
            *(column.name, fit.way, other.way),
        )
        return
    names = "`slice_number` or `instance_number`" if column.role is Role.SLICE else ""
    for ids in differing:
        del best.found[ids]
        best.ambiguous[ids] = (
            f"'{column.name}' may be the {fit.way} or the {other.way}; "
            f"call it {names or '`image_id`, `series_id`, `study_id` or `patient_id`'}"
        )


def _doubt_repeated_ids(key: Key, columns: Sequence[IdColumn]) -> None:
    """An id that the table has under two patients needs them, even if the images do not tell."""
    finest = key.finest.column
    unused = [c for c in columns if all(c is not part.column for part in key.parts)]
    if key.finest.fit.level is not Level.FILE or key.finest.fit.header or not key.found:
        return
    for column in (c for c in unused if c.role in (Role.SERIES, Role.STUDY, Role.PATIENT)):
        rows = zip(*(part.column.cells for part in key.parts), strict=True)
        owners = Counter(ids for ids, owner in set(zip(rows, column.cells, strict=True)) if owner)
        for ids in [ids for ids, count in owners.items() if count > 1 and ids in key.found]:
            del key.found[ids]
            key.ambiguous[ids] = (
                f"its '{finest.name}' recurs under another '{column.name}', which names no folder "
                "or header; give paths instead"
            )


def _is_chance(key: Key, keys: Sequence[Key]) -> bool:
    """Whether a column of numbers, such as `site_id` or a row count, fits only by chance."""
    column = key.finest.column
    if column.role is not Role.ANY or not all(map(is_number, column.ids)):
        return False
    if sum(key.score) * 2 < max(sum(other.score) for other in keys):
        return True
    has_named = any(any(k.score) and k.finest.column.role is not Role.ANY for k in keys)
    return has_named and column.name.lower() != "id"


def _rank(key: Key) -> tuple[int, int, int]:
    """Order keys from the finest."""
    column, fit = key.finest
    return list(Level).index(fit.level), -len(key.found), _role_rank(column)


def _role_rank(column: IdColumn) -> int:
    return list(Role).index(column.role)
