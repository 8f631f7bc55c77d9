"""A table of folds on disk, and the table of held-out rows beside it."""

import logging
import os
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from medprep.errors import UsageError
from medprep.settings import Location
from medprep.splitting.bounds import Integers
from medprep.store.cells import write_csv
from medprep.store.destination import Destination, lone_file
from medprep.tables import Table, canonical_name, read_table

log = logging.getLogger(__name__)

HELD_OUT = -2
"""Stands for the fold of a row in the holdout."""
_FOLDS, _HOLDOUT = "folds.csv", "holdout.csv"


class FoldFiles:
    def __init__(self, table: Location, out: Location | None) -> None:
        default = Destination.for_input(table, None, table=True)
        self.destination, self.name = lone_file(default, _FOLDS, out)
        self._holdout_name = _holdout_name(self.name)
        self.folds = self.destination.locate(self.name)
        self.holdout = self.destination.locate(self._holdout_name)
        for name in (self.name, self._holdout_name):
            self.destination.refuse_to_replace(table, name)

    def write(self, table: Table, fold: Integers) -> None:
        """Write both files or, if the user has a file in the place of either, neither."""
        folds = fold.tolist()
        with ExitStack() as stack:
            scratch = stack.enter_context(self.destination.publishing(self.name))
            rows = zip(table.iter_rows(), folds, strict=True)
            write_csv(scratch, [*table.columns, "fold"], ([*r, f] for r, f in rows if f >= 0))
            if HELD_OUT in folds:
                self.destination.check_replaceable(self.name, scratch)
                scratch = stack.enter_context(self.destination.publishing(self._holdout_name))
                rows = zip(table.iter_rows(), folds, strict=True)
                write_csv(scratch, table.columns, (row for row, f in rows if f == HELD_OUT))
        if HELD_OUT not in folds:
            self._drop_earlier_holdout()

    def _drop_earlier_holdout(self) -> None:
        """Remove an earlier run's holdout, whose rows would now be both trained and tested on."""
        destination, name = self.destination, self._holdout_name
        if not destination.owns(name) or not destination.disk.exists(destination.path(name)):
            return
        with suppress(UsageError):
            with destination.publishing(name) as scratch:  # refuses a file that the user changed
                scratch.touch()
            destination.disk.remove(destination.path(name))
            log.warning("Removed the earlier %s: its rows are in the folds now.", self.holdout)
            return
        log.warning("%s is from an earlier run: its rows are in the folds now.", self.holdout)


def read_folds(path: Location) -> tuple[Table, Integers | None]:
    """Return a table without its `fold` column, and each row's fold, or None if it has none.

    The rows of its holdout, if one lies beside it, are added with the fold `HELD_OUT`.
    """
    table = read_table(path)
    if (index := table.find("fold")) is None:
        return table, None
    texts = [cell.strip().removesuffix(".0") for cell in table.column(index)]
    for line, text in zip(table.lines, texts, strict=True):
        if not (text.isdecimal() and len(text) < 7):
            raise UsageError(f"{table.path}, line {line}: the fold '{text}' is not 0, 1, 2, ...")
    return _with_holdout(table.without(index), np.array(list(map(int, texts)), np.int64))


def require_folds(path: Location) -> tuple[Table, Integers]:
    """Return what `read_folds` does, for a table that must have folds."""
    table, fold = read_folds(path)
    if fold is None:
        raise UsageError(f"{path} has no 'fold' column. Give one that `medprep folds` wrote.")
    return table, fold


def _with_holdout(table: Table, fold: Integers) -> tuple[Table, Integers]:
    path = table.path.with_name(_holdout_name(table.path.name))
    if not path.is_file():
        return table, fold
    held = read_table(path)
    if list(map(canonical_name, held.columns)) != list(map(canonical_name, table.columns)):
        log.warning("%s is not taken for the holdout of %s: its columns differ.", path, table.path)
        return table, fold
    log.info("Took the held-out rows from %s.", path)
    both = replace(table, cells=pd.concat([table.cells, held.cells]))
    return both, np.append(fold, np.full(len(held), HELD_OUT))


def _holdout_name(folds_name: str) -> str:
    if folds_name.endswith(_FOLDS):
        return folds_name.removesuffix(_FOLDS) + _HOLDOUT
    return f"{os.path.splitext(folds_name)[0]}_{_HOLDOUT}"
