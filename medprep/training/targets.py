"""The fold and the labels of each image, from a table of folds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from medprep.errors import UsageError, suggest
from medprep.splitting import (
    Ids,
    Integers,
    Join,
    Label,
    Sheet,
    add_holdout,
    id_columns,
    join_images,
    read_labels,
    split_off_folds,
)
from medprep.store.destination import Location
from medprep.tables import Table, read_table
from medprep.tables.matching import Image, match_ids

log = logging.getLogger(__name__)

UNLISTED = -1
_MOST_LONG_LABELS = 1000
_PROBED_IDS = 10_000


@dataclass(frozen=True)
class Targets:
    """A *subject* is what one id names: a file, a series, a study or a patient."""

    subject: Integers
    """For each image, or `UNLISTED`."""
    fold: Integers | None
    """For each subject. None if the table has no folds."""
    fold_count: int
    values: NDArray[np.float32]
    """A row for each subject, then a row of NaN, which `UNLISTED` indexes."""
    names: list[str]
    classes: dict[str, tuple[str, ...]]


def read_targets(
    path: Location, images: Sequence[Image], labels: Sequence[str], on: str | None
) -> Targets:
    table, fold = read_table(path), None
    if table.find("fold") is not None:
        # With the holdout, so that every split numbers the categories alike.
        table, fold = add_holdout(*split_off_folds(table))
    join = _join(table, images, on)
    subject, row_subject = _subjects(table, join)
    sheet = Sheet(table, join.ids if join.ids.labels else None)
    parsed = [label for name in labels for label in _named(sheet, name)]

    def settle(name: str, rows: Integers, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return _settle(table, name, rows, values, row_subject)

    values = np.full((subject.max() + 2, len(parsed)), np.nan, np.float32)
    for column, label in zip(values.T, parsed, strict=True):
        if label.kind in ("masks", "list"):  # a row for each object: any of them counts
            np.fmax.at(column, row_subject[label.rows], label.values)
        else:
            column[:-1] = settle(label.name, label.rows, label.values)
    values[UNLISTED] = np.nan
    fold_count = 0
    if fold is not None:
        fold_count = int(fold.max()) + 1
        fold = settle("fold", np.arange(len(fold)), fold.astype(np.float32)).astype(np.int64)
    classes = {label.name: label.classes for label in parsed if label.classes}
    return Targets(subject, fold, fold_count, values, [label.name for label in parsed], classes)


def _join(table: Table, images: Sequence[Image], on: str | None) -> Join:
    columns = [table.require(on, "on:")] if on else id_columns(table)
    join = _join_as_long(table, images, columns[0]) if len(columns) == 1 else None
    join = join or join_images(table, images, (Ids.plain(table, column) for column in columns))
    if join is None:
        tried = ", ".join(f"'{table.columns[column]}'" for column in columns)
        raise UsageError(
            f"No id in {tried} of {table.path} names a file, folder, UID or patient of the "
            "manifest. Name the id column with on=. For a pseudonymised manifest, make the folds "
            "with --join and --key-file."
        )
    name = table.columns[join.ids.column]
    log.info("Joined '%s' of %s to the images by %s.", name, table.path, join.matching.way)
    if lost := len(join.unmatched()):
        log.warning("Rows of %s that name no one image, and are left out: %d.", table.path, lost)
    return join


def _join_as_long(table: Table, images: Sequence[Image], column: int) -> Join | None:
    """For a column of `image_label`: what is before the `_` names images, and the whole none."""
    try:
        ids = Ids.long(table, column)
    except UsageError:
        return None
    if ids.labels is None or len(ids.labels.texts) > _MOST_LONG_LABELS:
        return None
    if not (join := join_images(table, images, [ids])):
        return None
    matched = np.setdiff1d(np.arange(len(table.rows)), join.unmatched(), assume_unique=True)
    sample = matched[:: 1 + len(matched) // _PROBED_IDS].tolist()
    wholes = (table.rows[row][column] for row in sample)
    return None if match_ids(wholes, images, many=True).found else join


def _subjects(table: Table, join: Join) -> tuple[Integers, Integers]:
    """The subject of each image and of each row. `a` and `a.dcm` are one subject."""
    numbers: dict[tuple[int, ...], int] = {}
    subject = np.full(len(join.images), UNLISTED)
    ids = join.ids.images
    id_subject = np.full(len(ids.texts), UNLISTED)
    for code, table_id in enumerate(ids.texts):
        if places := join.matching.found.get(table_id):
            id_subject[code] = numbers.setdefault(tuple(places), len(numbers))
            if subject[places].max() not in (UNLISTED, id_subject[code]):
                raise UsageError(
                    f"{table.path}, line {table.lines[ids.rows_with(table_id)[0]]}: that id and "
                    "another name some of the same images. Name another id column with on=."
                )
            subject[places] = id_subject[code]
    return subject, id_subject[ids.codes]


def _named(sheet: Sheet, name: str) -> list[Label]:
    """A column's labels, or one label of a long table."""
    if sheet.long is None or sheet.has(name) or len(sheet.table.columns) != 2:
        return read_labels(sheet, name, "labels:")
    labels = read_labels(sheet, sheet.table.columns[1 - sheet.long.column])
    if named := [label for label in labels if label.name == name]:
        return named
    hint = suggest(name, [label.name for label in labels])
    raise UsageError(f"labels: {sheet.table.path} has no column or label '{name}'. {hint}")


def _settle(
    table: Table, name: str, rows: Integers, values: NDArray[np.float32], row_subject: Integers
) -> NDArray[np.float32]:
    """Each subject's one value. Its rows may repeat that or be blank, but not disagree."""
    telling = ~np.isnan(values) & (row_subject[rows] != UNLISTED)
    rows, values = rows[telling], values[telling]
    subjects = row_subject[rows]
    settled = np.full(row_subject.max() + 1, np.nan, np.float32)
    settled[subjects] = values
    if len(odd := np.flatnonzero(settled[subjects] != values)):
        other = np.flatnonzero((subjects == subjects[odd[0]]) & (values != values[odd[0]]))
        first, second = sorted(table.lines[rows[place[0]]] for place in (odd, other))
        raise UsageError(
            f"{table.path}: lines {first} and {second} name the same images but differ in "
            f"'{name}'. Name a finer id column with on=, or merge those rows."
        )
    return settled
