"""Finds a table's key: the columns that name images, and the way in which each one does.

One way serves a whole column, the one that explains the most rows. Otherwise the id `12` could be a
file in one row and a patient in the next.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from medprep.tables.file_index import FileIndex, Fit
from medprep.tables.key import IdColumn, Key, Part, intersect, repeated_ids, resolve
from medprep.tables.paths import is_number
from medprep.tables.roles import GROUPS, NUMBERS, Level, Role
from medprep.tables.ways import Ways

log = logging.getLogger(__name__)


class KeyFinder:
    def __init__(self, files: FileIndex, files_only: bool) -> None:
        self._files, self._files_only = files, files_only
        self._ways = Ways(files)

    def named_key(self, columns: Sequence[IdColumn]) -> Key:
        """Return the key of all these columns, which the user named."""
        finest = min(reversed(columns), key=_role_rank)
        if finest.role is Role.ANY:
            finest = next((column for column in columns if column.role in NUMBERS), finest)
        context = [self._context(column) for column in columns if column is not finest]
        return self._best(finest, context)

    def finest_key(self, columns: Sequence[IdColumn]) -> Key:
        """Return the finest key that these columns make. It is empty if none fits an image."""
        for column in columns:
            if column.role is Role.SOURCE and (key := self._best(column)).found:
                return key
        numbers = sorted((c for c in columns if c.role in NUMBERS and c.ids), key=_role_rank)
        alone = [
            self._best(column, may_be_group=bool(numbers))
            for column in columns
            if column.role not in (*NUMBERS, Role.SOURCE)
        ]
        chance = [k.finest.column for k in alone if any(k.score) and _is_chance(k, alone, numbers)]
        fitting = [key for key in alone if any(key.score) and key.finest.column not in chance]
        key = self._combined(fitting, numbers) if fitting else _empty_key(columns[0], [])
        key.chance = [column.place for column in chance]
        _refuse_repeated_ids(key, columns)
        return key

    def _combined(self, fitting: Sequence[Key], numbers: Sequence[IdColumn]) -> Key:
        """Return the finest of these one-column keys, with those of the others that agree."""
        best = min(fitting, key=_rank)
        if best.finest.column.role in (*GROUPS, Role.CASE):  # series may be numbered from 1
            groups = (key for key in fitting if key.finest.column.role in (*GROUPS, Role.CASE))
            finest = min(groups, key=lambda key: _role_rank(key.finest.column))
            best = finest if finest.ambiguous else best
        coarser = sorted((key for key in fitting if key is not best), key=_rank)
        context = []
        if not best.finest.fit.header.endswith("UID"):  # a UID needs no help
            parts = (self._context(key.finest.column) for key in reversed(coarser))
            context = [part for part in parts if self._agrees(part, best.finest)]
        if numbers and best.finest.fit.level is not Level.FILE:
            return self._best(numbers[0], [*context, best.finest])
        return self._best(best.finest.column, context) if context or numbers else best

    def _best(
        self, column: IdColumn, context: Sequence[Part] = (), may_be_group: bool = False
    ) -> Key:
        """Return the key in which `column` is read in the way that explains the most rows."""
        best = _empty_key(column, context)
        rows = best.rows
        complete = sum(count for ids, count in rows.items() if ids[-1])
        files_only = self._files_only and not may_be_group
        for fit in self._ways.of(column, files_only):
            key = resolve([*context, Part(column, fit)], rows, self._files, files_only)
            if key.score > best.score:
                best = key
            elif key.score == best.score and key.found:
                _handle_tie(best, key)
            if best.score[0] == complete and not _may_tie(column):
                break
        return best

    def _context(self, column: IdColumn) -> Part:
        """Return a column read as the series, study, patient or folder that a finer one is in."""
        role = Role.CASE if column.role in (Role.ANY, Role.SOURCE) else column.role
        ways = self._ways.of(column if role is column.role else replace(column, role=role), False)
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


def _empty_key(column: IdColumn, context: Sequence[Part]) -> Key:
    parts = [*context, Part(column, Fit("", Level.FILE))]
    return Key(parts, Counter(zip(*(part.column.cells for part in parts), strict=True)))


def _may_tie(column: IdColumn) -> bool:
    """Whether two ways could both explain a column by chance, as with small numbers."""
    return column.role in NUMBERS or column.is_bare_numbers


def _handle_tie(best: Key, rival: Key) -> None:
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


def _refuse_repeated_ids(key: Key, columns: Sequence[IdColumn]) -> None:
    """Mark as ambiguous an id that recurs under two patients, studies or series not in the key."""
    finest, fit = key.finest
    unused = [c for c in columns if all(c is not part.column for part in key.parts)]
    if fit.level is not Level.FILE or fit.header.endswith("UID") or not key.found:
        return
    for column in (c for c in unused if c.role in GROUPS):
        for ids in repeated_ids([part.column for part in key.parts], column) & key.found.keys():
            key.mark_ambiguous(
                ids,
                f"its '{finest.name}' recurs under another '{column.name}', which names no folder "
                "or header; give paths instead",
            )


def _is_chance(key: Key, keys: Sequence[Key], numbers: Sequence[IdColumn]) -> bool:
    """Whether a column of numbers, such as `site_id` or a row count, fits only by chance."""
    column, fit = key.finest
    named = [other for other in keys if other.finest.column.role is not Role.ANY]
    if not column.is_bare_numbers:
        return False
    if sum(key.score) * 2 < max(sum(other.score) for other in keys):
        return True
    if not any(any(other.score) for other in named):
        return any(len(other.finest.column.ids) > len(column.ids) for other in named)
    counts = ([str(start + n) for n in range(len(column.cells))] for start in (0, 1))
    counts_rows = column.cells in counts
    is_weak = bool(numbers) or fit.level is not Level.FILE or (counts_rows and bool(key.ambiguous))
    return is_weak or column.name.lower() != "id"


def _rank(key: Key) -> tuple[int, ...]:
    """Order keys from the finest. Of two that name groups, the finer has more distinct ids."""
    column, fit = key.finest
    count = len(key.found) if fit.level is Level.FILE else len(column.ids)
    return fit.level is not Level.FILE, -count, list(Level).index(fit.level), _role_rank(column)


def _role_rank(column: IdColumn) -> int:
    return list(Role).index(column.role)
