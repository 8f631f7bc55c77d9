"""`medprep folds`, from reading the table to writing it with its folds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medprep.converted import read_manifest
from medprep.errors import UsageError
from medprep.lists import as_list
from medprep.options import command
from medprep.privacy.keys import Originals, given_key
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.settings import Location
from medprep.splitting.assignment import assign, bind_to_earlier, fold_uncounted_rows
from medprep.splitting.balance import Balance, measure
from medprep.splitting.bounds import Integers
from medprep.splitting.counts import Counts, among, count_by_group
from medprep.splitting.files import HELD_OUT, FoldFiles, require_folds
from medprep.splitting.groups import (
    bind,
    choose_groups,
    link_rows,
    warn_of_split_patients,
    warn_of_weak_groups,
)
from medprep.splitting.label_reader import choose_labels, read_indicators
from medprep.splitting.label_table import (
    LabelTable,
    counted_rows,
    is_manifest,
    some_names,
    some_rows,
)
from medprep.splitting.options import FoldsOptions
from medprep.splitting.search import FREE
from medprep.store.destination import Destination
from medprep.tables import Table, public_table, read_table

log = logging.getLogger(__name__)

_DEFAULT_FOLDS = 5
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Holdout:
    rows: int
    groups: int
    labels: list[int]
    """In the order of the balance's labels."""


@dataclass(frozen=True)
class Folds:
    folds: int
    seed: int
    grouped_by: list[str]
    balance: Balance
    holdout: Holdout | None
    unmatched_rows: int
    """Rows that `join` found no image for."""
    outputs: list[str]


@command(FoldsOptions)
def folds(options: FoldsOptions) -> Folds:
    """Return the balance of the folds, and the files that were written.

    >>> import medprep
    >>> result = medprep.folds("sample_data/train.csv", label="any", folds=2, out="folds.csv")
    >>> result.balance.rows.counts, result.balance.leaked_groups
    ([7, 7], 0)
    """
    on = as_list(options.on) + as_list(options.id_column)
    files, manifest, pseudonyms = FoldFiles(options.table, options.out), None, None
    if options.join is not None:
        manifest = read_manifest(options.join)
        pseudonyms = given_key(options.key_file, Destination.of_table(options.join))
    originals = Originals(options.key_file) if options.key_file else None

    whole = _read_new_table(options.table)
    counted = np.arange(len(whole)) if manifest or options.long else counted_rows(whole)
    is_whole = len(counted) == len(whole)
    taken = whole if is_whole else whole.take(counted)
    data = LabelTable.of(taken, options.long, manifest, on, pseudonyms)
    unmatched = _count_unmatched(data)
    groups = choose_groups(data, as_list(options.group))
    labels = choose_labels(data, as_list(options.label))
    shown = _as_written(data, files, groups, labels, pseudonyms, originals)
    indicators = read_indicators(replace(data, table=shown), labels)  # their names are printed
    if options.extend and pseudonyms:  # the old table knows its groups by their pseudonyms alone
        _refuse_group_patterns(data, groups)
        data = LabelTable.of(shown, options.long, manifest, on)

    links = link_rows(data, groups)
    warn_of_weak_groups(data, groups, links)
    if options.extend:
        old, old_fold = require_folds(options.extend)
        folds = _earlier_fold_count(options.folds, old_fold, options.extend)
        old_data = LabelTable.of(old, options.long, manifest, on)
        row_group, earlier = bind_to_earlier(data, links, old_data, old_fold, groups)
    else:
        folds = options.folds or _DEFAULT_FOLDS
        row_group = bind(links.values(), len(data))
        earlier = np.full(row_group.max() + 1, FREE)
    counts = count_by_group(indicators, row_group)
    group_fold = assign(counts, earlier, folds, options.holdout, options.seed)
    fold = group_fold[row_group]

    balance = measure(indicators, row_group, fold, folds)
    _warn_of_rare_labels(balance, folds)
    warn_of_split_patients(data, groups, fold)
    if not is_whole:  # a manifest's skipped and failed files are written too
        shown = _as_written(LabelTable(whole), files, groups, labels, None, None)
        fold = fold_uncounted_rows(LabelTable(whole), groups, counted, fold, folds)
    if not options.dry_run:
        if originals:
            originals.save()
        files.write(shown, fold)
    held = _holdout(among(counts, group_fold == HELD_OUT))
    outputs = [] if options.dry_run else [files.folds, files.holdout] if held else [files.folds]
    return Folds(folds, options.seed, groups, balance, held, unmatched, outputs)


def _as_written(
    data: LabelTable,
    files: FoldFiles,
    groups: Sequence[str],
    labels: Sequence[str],
    pseudonyms: Pseudonyms | None,
    originals: Originals | None,
) -> Table:
    """Return the table as the output may show it: with a key, with pseudonyms for its ids."""
    table, long = data.table, data.long
    hide = {table.find(group, group.partition("~")[0]) for group in groups}
    if is_manifest(table) and not pseudonyms:  # what groups its rows is already under its rules
        hide.clear()
    if long and not (data.join and data.join.labels):  # the label's name stays readable
        table = table.with_columns({long.column: long.images})
        hide.add(long.column)
    keep = [place for name in labels if (place := table.find(name)) is not None]
    shown = public_table(
        *(table, data.join, files.destination, files.name, pseudonyms),
        keep=keep,
        hide=[place for place in hide if place is not None],
        originals=originals,
    )
    if pseudonyms is None:
        return data.table
    if long is None or table is data.table:
        return shown
    cells = zip(shown.column(long.column), long.labels, strict=True)
    return shown.with_columns({long.column: map("_".join, cells)})


def _refuse_group_patterns(data: LabelTable, groups: Sequence[str]) -> None:
    if any("~" in name and not data.has(name) for name in groups):
        raise UsageError(
            "--extend cannot find a --group pattern in pseudonyms. "
            "Put that part of the id in a column of its own."
        )


def _read_new_table(path: Location) -> Table:
    table = read_table(path)
    if table.find("fold") is not None:
        raise UsageError(
            f"{path} already has a 'fold' column. Give the table without it; "
            f"to keep its folds, add --extend {path}."
        )
    if not len(table):
        raise UsageError(f"{path} has a header and no rows. Give a row for each image or study.")
    return table


def _count_unmatched(data: LabelTable) -> int:
    unmatched = np.flatnonzero(data.join.subject < 0 if data.join else [])
    if data.join and len(unmatched):
        log.warning(
            "No image is joined to %s: %s.",
            *(some_rows(data.table, unmatched), data.join.problem(int(unmatched.min()))),
        )
    return len(unmatched)


def _holdout(counts: Counts) -> Holdout | None:
    rows, *labels = (int(column.counts.sum()) for column in counts)
    return Holdout(rows, len(counts[0].groups), labels) if rows else None


def _earlier_fold_count(given: int | None, old_fold: Integers, path: Location) -> int:
    count = int(old_fold.max(initial=0)) + 1
    if count < 2:
        raise UsageError(f"--extend {path} has fewer than 2 folds. Make new ones without it.")
    if given not in (None, count):
        raise UsageError(f"--folds {given}, but {path} has {count}. Leave out --folds.")
    return count


def _warn_of_rare_labels(balance: Balance, folds: int) -> None:
    if rare := [f"{s.name} ({s.groups})" for s in balance.labels if s.groups < folds]:
        log.warning(
            "Some folds have no row of labels that are in fewer groups than there are folds: %s.",
            some_names(rare, _NAMES_SHOWN),
        )
