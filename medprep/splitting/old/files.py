"""A table of folds on disk, and the table of held-out rows beside it."""

import logging
import os
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from medprep.errors import UsageError
from medprep.splitting.bounds import Integers
from medprep.splitting.old.groups import Coded
from medprep.store.cells import write_csv
from medprep.store.destination import Destination, Location, lone_file
from medprep.tables import Table, column_key, read_table

log = logging.getLogger(__name__)

HELD_OUT = -2
"""In place of a fold."""
_FOLDS, _HOLDOUT = "folds.csv", "holdout.csv"


class FoldFiles:
    def __init__(self, table: Location, out: Location | None) -> None:
        default = Destination.for_input(table, None, table=True)
        self._destination, self._name = lone_file(default, _FOLDS, out)
        self._holdout_name = _holdout_name(self._name)
        self.folds = self._destination.locate(self._name)
        self.holdout = self._destination.locate(self._holdout_name)
        for path in (self.folds, self.holdout):
            if os.path.exists(path) and os.path.exists(table) and os.path.samefile(path, table):
                raise UsageError(f"{path} is the input itself. Name another file with --out.")

    def write(self, table: Table, fold: Integers) -> None:
        """Both files or, if the user has a file in the place of either, neither."""
        folds = fold.tolist()
        with ExitStack() as stack:
            scratch = stack.enter_context(self._destination.publishing(self._name))
            rows = zip(table.rows, folds, strict=True)
            write_csv(scratch, [*table.columns, "fold"], ([*r, f] for r, f in rows if f >= 0))
            if HELD_OUT in folds:
                scratch = stack.enter_context(self._destination.publishing(self._holdout_name))
                rows = zip(table.rows, folds, strict=True)
                write_csv(scratch, table.columns, (row for row, f in rows if f == HELD_OUT))
        if HELD_OUT not in folds:
            self._drop_earlier_holdout()

    def _drop_earlier_holdout(self) -> None:
        """Its rows are in the folds now, so a model tested on it would look too good."""
        destination, name = self._destination, self._holdout_name
        if not destination.owns(name) or not destination.disk.exists(destination.path(name)):
            return
        with suppress(UsageError):
            with destination.publishing(name) as scratch:  # refuses a file that the user changed
                scratch.touch()
            destination.disk.remove(destination.path(name))
            log.warning("Removed the earlier %s: its rows are in the folds now.", self.holdout)
            return
        log.warning("%s is from an earlier run: its rows are in the folds now.", self.holdout)


def split_off_folds(table: Table) -> tuple[Table, Integers]:
    """A table without its `fold` column, and that column's numbers."""
    index = table.find("fold")
    if index is None:
        raise UsageError(f"{table.path} has no 'fold' column. Give one that `medprep folds` wrote.")
    column = Coded.of(table.column(index)).map(lambda cell: cell.strip().removesuffix(".0"))
    for text in column.texts:
        if not (text.isdecimal() and len(text) < 7):
            line = table.lines[column.rows_with(text)[0]]
            raise UsageError(f"{table.path}, line {line}: the fold '{text}' is not 0, 1, 2, ...")
    rest = table.without(index)
    return rest, np.array(list(map(int, column.texts)), np.int64)[column.codes]


def read_with_holdout(path: Location) -> tuple[Table, Integers]:
    """The rows of a table of folds and of its holdout, if it has one, and each row's fold."""
    return add_holdout(*split_off_folds(read_table(path)))


def add_holdout(table: Table, fold: Integers) -> tuple[Table, Integers]:
    path = table.path.with_name(_holdout_name(table.path.name))
    if not path.is_file():
        return table, fold
    held = read_table(path)
    if list(map(column_key, held.columns)) != list(map(column_key, table.columns)):
        log.warning("%s is not taken for the holdout of %s: its columns differ.", path, table.path)
        return table, fold
    log.info("Took the held-out rows from %s.", path)
    return replace(table, cells=pd.concat([table.cells, held.cells])), np.append(
        fold, np.full(len(held.rows), HELD_OUT)
    )


def _holdout_name(folds_name: str) -> str:
    if folds_name.endswith(_FOLDS):
        return folds_name.removesuffix(_FOLDS) + _HOLDOUT
    return f"{os.path.splitext(folds_name)[0]}_{_HOLDOUT}"
