"""The balance of folds that were made earlier."""

from collections.abc import Sequence

import numpy as np

from medprep.errors import UsageError
from medprep.splitting.balance import Balance, measure
from medprep.splitting.bounds import Integers
from medprep.splitting.files import HELD_OUT
from medprep.splitting.groups import bind
from medprep.splitting.label_reader import choose_labels, likely_labels, read_indicators
from medprep.splitting.label_table import LabelTable, LongIds, counted_rows
from medprep.splitting.links import choose_groups, link_rows
from medprep.tables import Join, Table


def measure_folds(
    table: Table, fold: Integers, labels: Sequence[str] = (), joined: Join | None = None
) -> Balance:
    """Return the balance of what `require_folds` read, without its holdout.

    Args:
        table: The rows, which are grouped by their own ids.
        fold: Each row's fold.
        labels: Names or globs of columns. By default, all that look like labels.
        joined: The table's join, which says where a long table's ids end and its labels start.
    """
    rows = np.intersect1d(np.flatnonzero(fold != HELD_OUT), counted_rows(table))
    if not len(rows):
        raise UsageError(f"{table.path} has no rows.")
    long = LongIds.found_by(joined)
    data, fold = LabelTable(table.take(rows), long.take(rows) if long else None), fold[rows]
    groups = choose_groups(data, ())
    names = choose_labels(data, labels) if labels else likely_labels(data.table, besides=groups)
    row_group = bind(link_rows(data, groups).values(), len(data))
    return measure(read_indicators(data, names), row_group, fold, int(fold.max()) + 1)
