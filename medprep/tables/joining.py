"""The one join: which images of a manifest each row of a table names."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from medprep.errors import InputError, UsageError
from medprep.privacy.identifiers import disguiser
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.tables.key import IdColumn, Ids, Key, KeyFinder
from medprep.tables.manifest import Manifest, ManifestRow
from medprep.tables.naming import Files, is_number
from medprep.tables.roles import FRAME_COLUMNS, NUMBERS, Level, Role, role_of
from medprep.tables.table import Table, column_key

log = logging.getLogger(__name__)

_FRAME = re.compile(r"([0-9]{1,9})([.,]0+)?")
_MOST_LONG_LABELS = 1000
_HARMLESS = ("no-image", "empty", "outside", "no-box", "no-prediction")


class Join:
    """What each row of a table names. Its methods take a row's place in the table, from 0."""

    def __init__(
        self,
        table: Table,
        files: Files,
        key: Key,
        frame_column: int | None,
        labels: list[str] | None,
    ) -> None:
        self.table, self.manifest = table, files.manifest
        self.key = tuple(part.column.place for part in key.parts)
        """The places of the id columns, with the finest last."""
        self.frame_column = frame_column
        self.labels = labels
        """What follows each row's id in a long table (`ID_label`), else None."""
        self._files, self._key = files, key
        self._ids: list[Ids] = list(zip(*(part.column.cells for part in key.parts), strict=True))
        typed = [""] * len(table) if frame_column is None else table.column(frame_column)
        self._frames = list(map(str.strip, typed))
        self._frame_rows: dict[Ids, dict[int, list[int]]] = {}
        self._images: dict[int, list[ManifestRow]] = {}
        fit = key.finest.fit
        names_frames = fit.frames or (any(self._frames) and self.manifest.multiframe_sources)
        self.level = Level.FRAME if names_frames else fit.level

        numbers: dict[tuple[int, ...], int] = {}
        subjects: dict[tuple[Ids, str], int] = {}
        for row, named in enumerate(zip(self._ids, self._frames, strict=True)):
            if named not in subjects:
                places = tuple(self.places(row))
                subjects[named] = numbers.setdefault(places, len(numbers)) if places else -1
        self.subjects = list(numbers)
        """The distinct sets of the manifest's rows that the table names."""
        pairs = zip(self._ids, self._frames, strict=True)
        self.subject: NDArray[np.int64] = np.array([subjects[p] for p in pairs], np.int64)
        """Each row's place in `subjects`, or -1 if it names nothing."""

    @cached_property
    def ids(self) -> list[str]:
        """Each row's id as typed. Several columns are joined by `/`."""
        return list(map("/".join, self._ids))

    @property
    def number_columns(self) -> list[int]:
        """The places of the key's columns that hold a slice's number, which identifies no one."""
        return [column.place for column, _ in self._key.parts if column.role in NUMBERS]

    def frame(self, row: int) -> int | None:
        """Return the frame that a row names, or None if it names whole files."""
        if not (typed := self._frames[row]):
            return self._key.finest.fit.frames.get(self._ids[row][-1])
        if not (number := _FRAME.fullmatch(typed)):
            raise InputError("bad-frame", "its frame is not a number; count frames from 0")
        return int(number[1])

    def places(self, row: int, any_frame: bool = False) -> list[int]:
        """Return the places of all rows of the manifest that a row names, converted or not."""
        ids = self._ids[row]
        try:
            frame = None if any_frame else self.frame(row)
        except InputError:
            return []
        if frame is None or ids not in self._frame_rows:
            rows = self._files.rows
            places = [place for file in self._key.found.get(ids, ()) for place in rows[file]]
            if frame is None:
                return places
            by_frame = self._frame_rows[ids] = {}
            for place in places:
                by_frame.setdefault(self.manifest[place].frame, []).append(place)
        return self._frame_rows[ids].get(frame, [])

    def problem(self, row: int) -> InputError | None:
        """Return why a row has no converted image, or None if it has one."""
        try:
            self.images(row)
        except InputError as error:
            return error
        return None

    def images(self, row: int) -> list[ManifestRow]:
        """Return the converted frames that a row names, or raise InputError to say why none."""
        ids, subject = self._ids[row], int(self.subject[row])
        if not ids[-1]:
            raise InputError("no-id", "its id is blank; fill it in")
        if ids in self._key.ambiguous:
            raise InputError("ambiguous", self._key.ambiguous[ids])
        if subject < 0:
            self.frame(row)
        elif subject not in self._images:
            self._images[subject] = self.manifest.converted(self.subjects[subject])
        if not self._images.get(subject):
            raise InputError("no-image", "the manifest has no converted image for it")
        return self._images[subject]

    def image(self, row: int) -> ManifestRow:
        """Return the one converted frame that a row names, or raise InputError."""
        images = self.images(row)
        if images[0].source != images[-1].source:
            raise InputError("ambiguous", f"it names a whole {self.level.value}; name one image")
        if len(images) > 1:
            raise InputError("ambiguous", "its file has several frames; add a `frame` column")
        return images[0]

    def public_id(self, row: int) -> str:
        """Return a row's id as an output may show it: with a key, as a pseudonym."""
        if self._files.pseudonyms is None:
            return self.ids[row]
        if len(self.key) > 1 and (files := self._key.found.get(self._ids[row])):
            return self._files.sources[files[0]]
        return "/".join(self._public(part, row) for part in range(len(self.key)))

    def public_cells(self, column: int) -> list[str]:
        """Return a column of the key as pseudonyms that find the same images without the key."""
        part = self.key.index(column)
        rows = dict(zip(self._ids, range(len(self._ids)), strict=True))
        shown = {ids: self._public(part, row) for ids, row in rows.items()}
        cells = [shown[ids] for ids in self._ids]
        if self.labels and column == self.key[-1]:
            return list(map("_".join, zip(cells, self.labels, strict=True)))
        return cells

    def _public(self, part: int, row: int) -> str:
        (column, fit), ids = self._key.parts[part], self._ids[row]
        pseudonyms, text = self._files.pseudonyms, ids[part]
        if pseudonyms is None or not text or (column.role in NUMBERS and fit.header):
            return text
        files = self._key.found.get(ids) or fit.files.get(text)
        if not files and not fit.header:
            return disguiser(column.name, pseudonyms)(text)
        return self._files.public_name(fit, text, files[0] if files else None)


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
) -> Join:
    """Return which images each row of a table names, and log which columns named them.

    Args:
        table: A user's table, or one of medprep's own.
        manifest: The images.
        on: The names of the key's columns. By default they are found by their names.
        pseudonyms: The key of a pseudonymised manifest, if the table has original ids.
        besides: Places of columns that are known not to hold ids.
        files_only: Whether an id that names several files, as a patient's may, is ambiguous.
        long: The column whose cells are `ID_label`, or True to try that if plain ids fit nothing.
        flag: How the user gives `on`, for messages.
        required: Whether to raise UsageError if no row names any file.
    """
    if not len(manifest):
        raise UsageError(f"{manifest.location} has no rows. Run `medprep convert` first.")
    named = [table.require(name, flag) for name in ([on] if isinstance(on, str) else on or ())]
    long_column = table.require(long, "--long") if isinstance(long, str) else None
    frame_column = _frame_column(table, named)
    named = [place for place in named if place != frame_column]
    named = named or ([] if long_column is None else [long_column])
    places = named or _likely_ids(table, {*besides, frame_column}, flag)
    columns = [_id_column(table, place) for place in dict.fromkeys(places)]

    files = Files(manifest, pseudonyms)
    finder, labels = KeyFinder(files, files_only), None
    if long_column is not None and long_column in places:
        place = places.index(long_column)
        ids, labels = split_long(table, long_column)
        columns[place] = replace(columns[place], cells=ids)
    key = finder.given(columns) if named else finder.unaided(columns) or finder.given(columns[:1])
    if long is True and not any(key.score):
        key, labels = max(_long_keys(finder, columns), key=_rows_found, default=(key, None))

    result = Join(table, files, key, frame_column, labels)
    if any(key.score):
        _log(result, key, columns, flag)
    if required and not any(key.score):
        raise _nothing_named(result, columns, pseudonyms, flag)
    return result


def join_names(
    names: Sequence[str],
    manifest: Manifest,
    *,
    frames: Sequence[str] | None = None,
    pseudonyms: Pseudonyms | None = None,
    files_only: bool = True,
    what: str = "the list",
    required: bool = True,
) -> Join:
    """Return the join of a list of ids or file names, such as COCO's. See `join`.

    `frames` has a frame's number or a blank for each name, and messages call the list `what`.
    """
    columns = {"id": names} if frames is None else {"id": names, "frame": frames}
    table = Table.of(what, columns)
    return join(
        table, manifest, "id", pseudonyms=pseudonyms, files_only=files_only, required=required
    )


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


def status_for(reason: str) -> str:
    """Return the status of a row with this problem. Converting only some images is no failure."""
    return "skipped" if reason in _HARMLESS else "failed"


def _frame_column(table: Table, named: Sequence[int]) -> int | None:
    is_frame = re.compile(r"frame(number|num|no|id|index|idx)?|f").fullmatch
    given = (place for place in named[1:] if is_frame(column_key(table.columns[place])))
    return next(given, table.find(*FRAME_COLUMNS))


def _likely_ids(table: Table, besides: Collection[int | None], flag: str) -> list[int]:
    """Return the columns that are named like ids, or else the first that has a name."""
    # pandas writes its row numbers under a blank name, and reads that as `Unnamed: 0`.
    names = {
        place: name
        for place, name in enumerate(table.columns)
        if place not in besides and name.strip() and not name.startswith("Unnamed:")
    }
    if not names:
        raise UsageError(f"{table.path} has no column of ids. Give {flag}. {table.listing()}")
    roles = {place: role for place, name in names.items() if (role := role_of(name))}
    has_ids = any(role not in (*NUMBERS, Role.SOURCE) for role in roles.values())
    return list(roles if has_ids else {next(iter(names)): None} | roles)


def _id_column(table: Table, place: int) -> IdColumn:
    name = table.columns[place].strip()
    return IdColumn(place, name, role_of(name) or Role.ANY, [*map(str.strip, table.column(place))])


def _cut(
    cells: Sequence[str], partition: Callable[[str, str], tuple[str, str, str]]
) -> tuple[list[str], list[str]]:
    shared: dict[str, str] = {}
    ids, labels = [], []
    for cell in cells:
        image, _, label = partition(cell.strip(), "_")
        ids.append(shared.setdefault(image, image))
        labels.append(shared.setdefault(label, label))
    return ids, labels


def _long_keys(finder: KeyFinder, columns: Sequence[IdColumn]) -> Iterator[tuple[Key, list[str]]]:
    """Yield each reading of a column as `ID_label`. Either the id or the label may hold `_` too."""
    for column in columns:
        for partition in (str.rpartition, str.partition):
            ids, labels = _cut(column.cells, partition)
            if all(ids) and all(labels) and len(set(labels)) <= _MOST_LONG_LABELS:
                key = finder.given([replace(column, cells=ids)])
                # `kidney_5_0007` is a slice that is not here, not the label 0007 of `kidney_5`.
                is_numbered = any(is_number(label.rpartition("_")[2]) for label in set(labels))
                if key.found and (key.finest.fit.level is Level.FILE or not is_numbered):
                    yield key, labels


def _rows_found(reading: tuple[Key, list[str] | None]) -> int:
    return reading[0].score[0]


def _log(result: Join, key: Key, columns: Sequence[IdColumn], flag: str) -> None:
    table, finest = result.table, key.finest.column
    ways = [f"'{column.name}' to the {fit.way}" for column, fit in key.parts]
    if result.frame_column is not None:
        ways.append(f"'{table.columns[result.frame_column].strip()}' to the frame, from 0")
    log.info(
        "%s: matched %s. %s of %s rows name a %s of %s.",
        *(table.path, ", ".join(ways), f"{(result.subject >= 0).sum():,}", f"{len(table):,}"),
        *(result.level.value, result.manifest.location),
    )
    finer = [c for c in columns if c.role is Role.FILE and c is not finest and c.name != "name"]
    if finer and result.level not in (Level.FILE, Level.FRAME):
        log.warning(
            "%s: '%s' names no image, so each row stands for a whole %s. %s chooses the columns.",
            *(table.path, finer[0].name, result.level.value, flag),
        )


def _nothing_named(
    result: Join, columns: Sequence[IdColumn], pseudonyms: Pseudonyms | None, flag: str
) -> UsageError:
    table, manifest = result.table, result.manifest
    if pseudonyms:
        remedy = "Give the key that `convert` used, and none if it did not pseudonymise."
    elif manifest.is_pseudonymised:
        remedy = "The manifest is pseudonymised, so give --key-file."
    else:
        remedy = (
            f"A path must agree with the folders above it too. Name the id columns with {flag}."
        )
    tried = ", ".join(f"'{column.name}'" for column in columns)
    example = (manifest.converted() or [manifest[0]])[0].source
    return UsageError(
        f"No id in {tried} of {table.path} names an image of {manifest.location}, "
        f"such as {example}. {remedy}"
    )
