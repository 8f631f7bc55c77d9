"""Finds a table's naming: the columns that name images, and the way in which each one does.

One way serves a whole column, the one that explains the most rows. Otherwise the id `12` could be a
file in one row and a patient in the next.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from medprep.tables.file_index import FileIndex, Fit
from medprep.tables.naming import HEADERS, IdColumn, Naming, Part, intersect, repeated_ids, resolve
from medprep.tables.paths import is_number
from medprep.tables.roles import GROUPS, NUMBERS, Level, Role

log = logging.getLogger(__name__)

Way = Callable[[Collection[str]], Fit]

_ENDINGS = {"_image": Role.FILE, "_study": Role.STUDY, "_series": Role.SERIES}


class IdFinder:
    def __init__(self, files: FileIndex, files_only: bool) -> None:
        self._files, self._files_only = files, files_only
        self._reader = ColumnReader(files)

    def named(self, columns: Sequence[IdColumn]) -> Naming:
        """Return the naming of all these columns, which the user named."""
        finest = min(reversed(columns), key=_role_rank)
        if finest.role is Role.ANY:
            finest = next((column for column in columns if column.role in NUMBERS), finest)
        context = [self._context(column) for column in columns if column is not finest]
        return self._best(finest, context)

    def finest(self, columns: Sequence[IdColumn]) -> Naming:
        """Return the finest naming that these columns make; empty if none fits an image."""
        for column in columns:
            if column.role is Role.SOURCE and (naming := self._best(column)).found:
                return naming
        numbers = sorted((c for c in columns if c.role in NUMBERS and c.ids), key=_role_rank)
        alone = [
            self._best(column, may_be_group=bool(numbers))
            for column in columns
            if column.role not in (*NUMBERS, Role.SOURCE)
        ]
        chance = [k.finest.column for k in alone if any(k.score) and _is_chance(k, alone, numbers)]
        fitting = [
            naming for naming in alone if any(naming.score) and naming.finest.column not in chance
        ]
        naming = self._combined(fitting, numbers) if fitting else _empty_naming(columns[0], [])
        naming.chance = [column.place for column in chance]
        _refuse_repeated_ids(naming, columns)
        return naming

    def _combined(self, fitting: Sequence[Naming], numbers: Sequence[IdColumn]) -> Naming:
        """Return the finest of these one-column namings, with those of the others that agree."""
        best = min(fitting, key=_rank)
        if best.finest.column.role in (*GROUPS, Role.CASE):  # series may be numbered from 1
            groups = (
                naming for naming in fitting if naming.finest.column.role in (*GROUPS, Role.CASE)
            )
            finest = min(groups, key=lambda naming: _role_rank(naming.finest.column))
            best = finest if finest.ambiguous else best
        coarser = sorted((naming for naming in fitting if naming is not best), key=_rank)
        context = []
        if not best.finest.fit.header.endswith("UID"):  # a UID needs no help
            parts = (self._context(naming.finest.column) for naming in reversed(coarser))
            context = [part for part in parts if self._agrees(part, best.finest)]
        if numbers and best.finest.fit.level is not Level.FILE:
            return self._best(numbers[0], [*context, best.finest])
        return self._best(best.finest.column, context) if context or numbers else best

    def _best(
        self, column: IdColumn, context: Sequence[Part] = (), may_be_group: bool = False
    ) -> Naming:
        """Return the naming in which `column` is read in the way that explains the most rows."""
        best = _empty_naming(column, context)
        rows = best.rows
        complete = sum(count for ids, count in rows.items() if ids[-1])
        files_only = self._files_only and not may_be_group
        for fit in self._reader.of(column, files_only):
            naming = resolve([*context, Part(column, fit)], rows, self._files, files_only)
            if naming.score > best.score:
                best = naming
            elif naming.score == best.score and naming.found:
                _handle_tie(best, naming)
            if best.score[0] == complete and not _may_tie(column):
                break
        return best

    def _context(self, column: IdColumn) -> Part:
        """Return a column read as the series, study, patient or folder that a finer one is in."""
        role = Role.CASE if column.role in (Role.ANY, Role.SOURCE) else column.role
        ways = self._reader.of(column if role is column.role else replace(column, role=role), False)
        return Part(column, max(ways, key=lambda fit: len(fit.files)))

    def _agrees(self, context: Part, finest: Part) -> bool:
        """Whether two columns mostly name the same files, in the rows where both name some."""
        if context.fit.level is Level.FILE:
            return False
        pairs = set(zip(context.column.cells, finest.column.cells, strict=True))
        both = Counter(p for p in pairs if p[0] in context.fit.files and p[1] in finest.fit.files)
        agreeing = len(intersect([context, finest], both))
        # Only a folder that is named by a number may fit by chance.
        is_named = context.column.role in GROUPS and not all(map(is_number, context.fit.files))
        return agreeing * 2 >= len(both) or bool(context.fit.header) or is_named


def _empty_naming(column: IdColumn, context: Sequence[Part]) -> Naming:
    parts = [*context, Part(column, Fit("", Level.FILE))]
    return Naming(parts, Counter(zip(*(part.column.cells for part in parts), strict=True)))


def _may_tie(column: IdColumn) -> bool:
    """Whether two ways could both explain a column by chance, as with small numbers."""
    return column.role in NUMBERS or column.is_bare_numbers


def _handle_tie(best: Naming, rival: Naming) -> None:
    """Warn, or mark ids as ambiguous, where two equally good ways reach different files."""
    (column, fit), other = best.finest, rival.finest.fit
    differing = [ids for ids, files in best.found.items() if rival.found.get(ids, files) != files]
    if not differing or not _may_tie(column) or fit.level is not Level.FILE:
        return
    if column.role in (Role.INSTANCE_NUMBER, Role.SLICE_NUMBER):  # the name decides
        log.warning(
            "'%s' is read as the %s. As the %s it would name other images.",
            *(column.name, fit.way, other.way),
        )
        return
    names = "`slice_number` or `instance_number`" if column.role is Role.SLICE else ""
    for ids in differing:
        best.mark_ambiguous(
            ids,
            f"'{column.name}' may be the {fit.way} or the {other.way}; "
            f"call it {names or '`image_id`, `series_id`, `study_id` or `patient_id`'}",
        )


def _refuse_repeated_ids(naming: Naming, columns: Sequence[IdColumn]) -> None:
    """Mark as ambiguous an id that recurs under two patients, studies or series that go unused."""
    finest, fit = naming.finest
    unused = [c for c in columns if all(c is not part.column for part in naming.parts)]
    if fit.level is not Level.FILE or fit.header.endswith("UID") or not naming.found:
        return
    for column in (c for c in unused if c.role in GROUPS):
        for ids in (
            repeated_ids([part.column for part in naming.parts], column) & naming.found.keys()
        ):
            naming.mark_ambiguous(
                ids,
                f"its '{finest.name}' recurs under another '{column.name}', which names no folder "
                "or header; give paths instead",
            )


def _is_chance(naming: Naming, namings: Sequence[Naming], numbers: Sequence[IdColumn]) -> bool:
    """Whether a column of numbers, such as `site_id` or a row count, fits only by chance."""
    column, fit = naming.finest
    named = [other for other in namings if other.finest.column.role is not Role.ANY]
    if not column.is_bare_numbers:
        return False
    if sum(naming.score) * 2 < max(sum(other.score) for other in namings):
        return True
    if not any(any(other.score) for other in named):
        return any(len(other.finest.column.ids) > len(column.ids) for other in named)
    counts = ([str(start + n) for n in range(len(column.cells))] for start in (0, 1))
    counts_rows = column.cells in counts
    is_weak = (
        bool(numbers) or fit.level is not Level.FILE or (counts_rows and bool(naming.ambiguous))
    )
    return is_weak or column.name.lower() != "id"


def _rank(naming: Naming) -> tuple[int, ...]:
    """Order namings from the finest. Of two that name groups, the finer has more distinct ids."""
    column, fit = naming.finest
    count = len(naming.found) if fit.level is Level.FILE else len(column.ids)
    return fit.level is not Level.FILE, -count, list(Level).index(fit.level), _role_rank(column)


def _role_rank(column: IdColumn) -> int:
    return list(Role).index(column.role)


class ColumnReader:
    """Tries ways only when they are asked for, and remembers what each gave."""

    def __init__(self, files: FileIndex) -> None:
        self._files = files
        self._fits: dict[tuple[IdColumn, int], Fit] = {}

    def of(self, column: IdColumn, files_only: bool) -> Iterator[Fit]:
        """Yield what the column names in each way that is allowed, with the likeliest first."""
        fitted = False
        for number, way in enumerate(self._allowed(column, files_only)):
            if (column, number) not in self._fits:
                self._fits[column, number] = self._with_zeros(way, column.ids)
            fitted = fitted or bool(self._fits[column, number].files)
            yield self._fits[column, number]
        if column.role is Role.FILE and not fitted and not all(map(is_number, column.ids)):
            # An "image" may be a volume, and so a folder.
            yield from self.of(replace(column, role=Role.CASE), files_only)
        if column.role not in NUMBERS and any(t.endswith(tuple(_ENDINGS)) for t in column.ids):
            yield self._by_ending(column, files_only)

    def _allowed(self, column: IdColumn, files_only: bool) -> list[Way]:
        files, role = self._files, column.role

        def header(level: Level) -> Way:
            return partial(files.by_header, name=HEADERS[level], level=level)

        def folder(level: Level) -> Way:
            return partial(files.by_folder, level=level, depth=column.depth)

        of_files = [header(Level.FILE), files.by_path, files.by_folder_and_stem]
        of_files += [files.by_frame_name, files.by_output_name]
        of_groups = [*map(header, (Level.SERIES, Level.STUDY, Level.PATIENT)), folder(Level.FOLDER)]
        if column.depth is not None:  # its folders fit together with those of other columns
            of_groups.insert(0, of_groups.pop())
        stem, instance, place = (
            partial(files.by_number, column=name) for name in ("", "InstanceNumber", "slice")
        )
        ways: dict[Role, list[Way]] = {
            Role.SOURCE: [files.by_path],
            Role.FILE: of_files,
            Role.ANY: of_files if files_only else of_files + of_groups,
            Role.CASE: of_groups + of_files,
            Role.FOLDER: [folder(Level.FOLDER)],
            Role.INSTANCE_NUMBER: [instance, stem],
            Role.SLICE_NUMBER: [stem, instance],
            Role.SLICE: [stem, instance, place],
        }
        if role in ways:
            return ways[role]
        return [header(GROUPS[role]), folder(GROUPS[role])]

    def _with_zeros(self, way: Way, ids: Collection[str]) -> Fit:
        """Also read `7` as `007`, as a spreadsheet leaves it, if only that spelling fits."""
        numbers, typed = [text for text in ids if text.isdecimal()], set(ids)
        widths = self._files.padded_widths if numbers else ()
        padded = {text.zfill(width): text for text in numbers for width in widths}
        padded = {spelling: text for spelling, text in padded.items() if spelling not in typed}
        fit = way([*ids, *padded])
        hits = {spelling: fit.files.pop(spelling) for spelling in padded if spelling in fit.files}
        counts = Counter(padded[spelling] for spelling in hits if padded[spelling] not in fit.files)
        if restored := {padded[s]: files for s, files in hits.items() if counts[padded[s]] == 1}:
            fit.files |= restored
            fit.way += " (with leading zeros put back)"
        return fit

    def _by_ending(self, column: IdColumn, files_only: bool) -> Fit:
        """Read `abc_image` as the image `abc`, and `abc_study` as the study."""
        joined = Fit("", Level.FILE)
        for ending, role in _ENDINGS.items():
            ids = [text.removesuffix(ending) for text in column.ids if text.endswith(ending)]
            ways = self.of(IdColumn(column.place, column.name, role, ids), files_only)
            if ids and (fit := max(ways, key=lambda fit: len(fit.files))).files:
                joined.way = f"{joined.way}{joined.way and ' or '}{fit.way} before `{ending}`"
                joined.level = fit.level
                joined.files |= {text + ending: files for text, files in fit.files.items()}
                joined.before_ending |= {text + ending: fit for text in fit.files}
        return joined
