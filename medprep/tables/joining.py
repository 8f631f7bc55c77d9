"""The one join: which images of a manifest each row of a table names."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from medprep.errors import UsageError
from medprep.lists import as_list
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.tables.file_index import FileIndex
from medprep.tables.id_finder import IdFinder
from medprep.tables.join_result import Join
from medprep.tables.manifest import Manifest
from medprep.tables.naming import IdColumn, Naming, repeated_ids
from medprep.tables.paths import is_number, without_point_zero
from medprep.tables.roles import (
    FRAME_COLUMNS,
    GROUPS,
    IMAGE_COLUMNS,
    NUMBERS,
    Level,
    Role,
    owns,
    role_of,
)
from medprep.tables.table import Table, canonical_name, is_blank

log = logging.getLogger(__name__)

_MOST_LONG_LABELS = 1000
_FRAME_NAME = re.compile(r"frame(number|num|no|id|index|idx)?")
_MOST_COUNTING_DIGITS = 4


def join(
    table: Table,
    manifest: Manifest,
    on: str | Sequence[str] | None = (),
    *,
    pseudonyms: Pseudonyms | None = None,
    besides: Collection[int] = (),
    files_only: bool = False,
    long: bool | str = False,
    flag: str = "--id-column",
    required: bool = True,
    quiet: bool = False,
) -> Join:
    """Return which images each row of a table names, and log which columns named them.

    Args:
        table: A user's table, or one of medprep's own.
        manifest: The images.
        on: The names of the id columns. By default they are found by their names.
        pseudonyms: The key of a pseudonymised manifest, if the table has original ids.
        besides: Places of columns that are known not to hold ids.
        files_only: Whether an id that names several files, as a patient's may, is ambiguous.
        long: The column whose cells are `ID_label`, or True to try that if plain ids fit nothing.
        flag: How the user gives `on`, for messages; blank if they cannot.
        required: Whether to raise UsageError if no row names any file.
        quiet: Whether to log nothing, for a table that the user did not give.
    """
    if not len(manifest):
        raise UsageError(f"{manifest.location} has no rows. Run `medprep convert` first.")
    if pseudonyms and not manifest.is_pseudonymised:
        raise UsageError(f"{manifest.location} is not pseudonymised. Leave out --key-file.")
    named = [table.require(name, flag) for name in as_list(on)]
    long_column = table.require(long, "--long") if isinstance(long, str) else None
    frame_column = _frame_column(table, named)
    named = [place for place in named if place != frame_column]
    named = named or ([] if long_column is None else [long_column])
    places = list(dict.fromkeys(named or _likely_ids(table, {*besides, frame_column}, flag)))

    files = FileIndex(manifest, pseudonyms)
    columns = [_id_column(table, place) for place in places]
    columns = _with_depths(columns, files, is_given=bool(named))
    finder, labels = IdFinder(files, files_only), None
    if long_column is not None and long_column in places:
        place = places.index(long_column)
        ids, labels = split_long(table, long_column)
        columns[place] = replace(columns[place], cells=ids)
    naming = finder.named(columns) if named else finder.finest(columns)
    if long is True and not any(naming.score):
        naming, labels = max(
            _long_namings(finder, columns), key=_rows_found, default=(naming, None)
        )
    if frame_column is None and naming.finest.fit.level is Level.FILE:
        _refuse_slices_of_multiframe_files(
            naming, files, [table.columns[p] for p in named] or table.columns
        )

    result = Join(table, files, naming, frame_column, labels)
    if any(naming.score) and not quiet:
        _log_match(result, naming)
        _warn_of_unused_columns(result, naming, columns, flag)
    if required and not any(naming.score):
        raise _nothing_named(result, columns, pseudonyms, flag)
    return result


def join_names(
    names: Sequence[str],
    manifest: Manifest,
    *,
    frames: Sequence[str] | None = None,
    pseudonyms: Pseudonyms | None = None,
    files_only: bool = True,
    what: str,
    required: bool = True,
) -> Join:
    """Return the join of a list of ids or file names, such as COCO's. See `join`.

    `frames` has a frame's number or a blank for each name, and messages call the list `what`.
    """
    columns = {"id": names} if frames is None else {"id": names, "frame": frames}
    table = Table.of(what, columns)
    return join(
        *(table, manifest, "id"),
        pseudonyms=pseudonyms,
        files_only=files_only,
        flag="",
        required=required,
    )


def id_columns_alone(table: Table, besides: Collection[int]) -> list[int]:
    """Return the columns that name a row's image, by their names alone."""
    if (found := table.find(*IMAGE_COLUMNS)) is not None and found not in besides:
        return [found]
    names = table.possible_ids(besides, "--id-column")
    roles = {place: role_of(name) for place, name in names.items()}
    is_numbered = any(role in NUMBERS for role in roles.values())
    places = [p for p, role in roles.items() if role] if is_numbered else [next(iter(roles))]
    listed = " and ".join(f"'{names[place]}'" for place in places)
    log.info("%s: took %s for the ids. --id-column names others.", table.path, listed)
    return places


def ids_within_owners(table: Table, ids: Sequence[str]) -> list[str | None]:
    """Return each row's id, with its owners where those tell it apart, as `join` would take it.

    Image 7 of one patient is `1/7` if another has one too. It is None if the row does not say
    whose it is. The table's first column is the one that `ids` come from.
    """
    own = IdColumn(0, table.columns[0], role_of(table.columns[0]) or Role.ANY, list(ids))
    owners = [_id_column(table, n) for n, name in enumerate(table.columns) if owns(name, own.name)]
    repeated = [(column, repeated_ids([own], column)) for column in owners]
    spellings: dict[tuple[str, str], str] = {}  # the first of those that differ only in case

    def within(row: int, text: str) -> str | None:
        apart = [column for column, ids in repeated if (text,) in ids]
        if not apart:
            return text
        ordered = sorted(
            [own, *apart], key=lambda c: (c.role in NUMBERS, -list(Role).index(c.role))
        )
        cells = [without_point_zero(column.cells[row]) for column in ordered]
        whole = spellings.setdefault((text, "/".join(cells).casefold()), "/".join(cells))
        return None if any(is_blank(column.cells[row]) for column in apart) else whole

    return [within(row, text) for row, text in enumerate(ids)]


def split_long(table: Table, column: int) -> tuple[list[str], list[str]]:
    """Return the ids and the labels of a column whose cells are `ID_label`."""
    ids, labels = _cut(table.column(column), str.rpartition)
    for line, image, label in zip(table.lines, ids, labels, strict=True):
        if not (image and label):
            raise UsageError(
                f"{table.path}, line {line}: in a long table, every cell of "
                f"'{table.columns[column]}' must be an id, `_` and a label."
            )
    return ids, labels


def _frame_column(table: Table, named: Sequence[int]) -> int | None:
    """Return the column of frame numbers. One that the user named may be called more loosely."""
    names = {place: canonical_name(table.columns[place]) for place in named[1:]}
    given = (place for place, name in names.items() if name == "f" or _FRAME_NAME.fullmatch(name))
    return next(given, table.find(*FRAME_COLUMNS))


def _refuse_slices_of_multiframe_files(
    naming: Naming, files: FileIndex, columns: Sequence[str]
) -> None:
    """Mark as ambiguous each row about one slice that would stand for all frames of its file."""
    slices = (Role.SLICE, Role.SLICE_NUMBER)
    names = (c for c in columns if role_of(c) in slices or _FRAME_NAME.fullmatch(canonical_name(c)))
    name = next(names, None)
    if name is None or naming.finest.column.role is Role.SOURCE:  # `scan` lists whole files
        return
    why = f"its file has several frames; if '{name.strip()}' counts them from 0, call it `frame`"
    for ids, [file] in list(naming.found.items()):
        is_whole = ids[-1] not in naming.finest.fit.frames
        if is_whole and files.sources[file] in files.manifest.multiframe_sources:
            naming.mark_ambiguous(ids, why)


def _likely_ids(table: Table, besides: Collection[int | None], flag: str) -> list[int]:
    """Return the columns that are named like ids, or else the first that has a name."""
    names = table.possible_ids(besides, flag)
    roles = {place: role for place, name in names.items() if (role := role_of(name))}
    has_ids = any(role not in (*NUMBERS, Role.SOURCE) for role in roles.values())
    return list(roles) if has_ids else [next(iter(names)), *roles]


def _id_column(table: Table, place: int) -> IdColumn:
    name = table.columns[place].strip()
    return IdColumn(place, name, role_of(name) or Role.ANY, [*map(str.strip, table.column(place))])


def _with_depths(columns: list[IdColumn], files: FileIndex, is_given: bool) -> list[IdColumn]:
    """Return the columns with the depths of their folders, which may all be numbered from 1."""
    roles = (Role.PATIENT, Role.CASE, Role.STUDY, Role.SERIES)
    nested = [column for role in roles for column in columns if column.role is role]
    if is_given and any(column.role is Role.ANY for column in columns):  # only their order tells
        nested = [column for column in columns if column.role in (*roles, Role.ANY)]
    if len(nested) < 2:
        return columns
    found = files.depths([(GROUPS.get(c.role, Level.FOLDER), c.cells) for c in nested])
    depths = {nested[place]: depth for place, depth in found.items()}
    return [replace(column, depth=depths.get(column)) for column in columns]


def _cut(
    cells: Sequence[str], partition: Callable[[str, str], tuple[str, str, str]]
) -> tuple[list[str], list[str]]:
    """Return what is before and after a `_` in each cell. Equal texts share one string."""
    shared: dict[str, str] = {}
    ids, labels = [], []
    for cell in cells:
        image, _, label = partition(cell.strip(), "_")
        ids.append(shared.setdefault(image, image))
        labels.append(shared.setdefault(label, label))
    return ids, labels


def _long_namings(
    finder: IdFinder, columns: Sequence[IdColumn]
) -> Iterator[tuple[Naming, list[str]]]:
    """Yield each reading of a column as `ID_label`. Either the id or the label may hold `_` too."""
    for column in columns:
        for partition in (str.rpartition, str.partition):
            ids, labels = _cut(column.cells, partition)
            if all(ids) and all(labels) and len(set(labels)) <= _MOST_LONG_LABELS:
                naming = finder.named([replace(column, cells=ids)])
                # `kidney_5_0007` is a slice that is not here, not the label 0007 of `kidney_5`.
                is_numbered = any(is_number(label.rpartition("_")[2]) for label in set(labels))
                if naming.found and (naming.finest.fit.level is Level.FILE or not is_numbered):
                    yield naming, labels


def _rows_found(reading: tuple[Naming, list[str] | None]) -> int:
    return reading[0].score[0]


def _log_match(result: Join, naming: Naming) -> None:
    table = result.table
    ways = [f"'{column.name}' to the {fit.way}" for column, fit in naming.parts]
    if result.frame_column is not None:
        ways.append(f"'{table.columns[result.frame_column].strip()}' to the frame, from 0")
    log.info(
        "%s: matched %s. %s of %s rows name a %s of %s.",
        *(table.path, ", ".join(ways), f"{(result.subject >= 0).sum():,}", f"{len(table):,}"),
        *(result.level.value, result.manifest.location),
    )


def _warn_of_unused_columns(
    result: Join, naming: Naming, columns: Sequence[IdColumn], flag: str
) -> None:
    table = result.table
    coarser_levels = {
        Role.FILE: set(Level) - {Level.FRAME, Level.FILE},
        Role.SERIES: {Level.STUDY, Level.PATIENT},
        Role.STUDY: {Level.PATIENT},
    }
    unused = [c for c in columns if c.place not in result.id_columns and c.name.lower() != "name"]
    if finer := [c for c in unused if result.level in coarser_levels.get(c.role, ())]:
        log.warning(
            "%s: '%s' fits nothing, so each row stands for a whole %s. %s chooses the columns.",
            *(table.path, finer[0].name, result.level.value, flag),
        )
    finest, fit = naming.finest
    # Such numbers recur in every series, so the rows may be of images that are not here.
    counts = (is_number(text) and len(text) <= _MOST_COUNTING_DIGITS for text in finest.ids)
    groups = [c for c in unused if c.role in GROUPS and c.ids]
    if groups and fit.level is Level.FILE and all(counts):
        log.warning(
            "%s: '%s' does not fit these images, so the numbers in '%s' are matched without it. "
            "Check that the table is of the same images.",
            *(table.path, groups[-1].name, finest.name),
        )


def _nothing_named(
    result: Join, columns: Sequence[IdColumn], pseudonyms: Pseudonyms | None, flag: str
) -> UsageError:
    table, manifest = result.table, result.manifest
    if pseudonyms:
        remedy = "Give the key that `convert` used."
    elif manifest.is_pseudonymised:
        remedy = (
            "It is pseudonymised. With --key-file, `folds --join`, `boxes` and `masks` match "
            "original ids, and write tables that need no key."
        )
    elif any("/" in text or "\\" in text for column in columns for text in column.ids[:1]):
        src = f", which are /{manifest.origin}" if manifest.origin else ""
        remedy = f"A path must agree with the image's own, and with the folders above it{src}."
    elif all(column.role in GROUPS for column in columns):
        remedy = "Such a column names headers or folders. If it names files, call it `image_id`."
    else:
        remedy = "Check that both are of the same images."
    tried = f" in {', '.join(repr(column.name) for column in columns)}" if flag else ""
    example = (manifest.frames() or [manifest[0]])[0].source
    return UsageError(
        f"No id{tried} of {table.path} names an image of {manifest.location}, such as {example}. "
        + (f"{remedy} {flag} names other columns." if flag else remedy)
    )
