"""The command from end to end, and the same measurement for folds that exist."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medprep.errors import UsageError
from medprep.privacy.keys import Originals, read_key
from medprep.splitting.assigning import assign, bind_to_earlier
from medprep.splitting.balance import Balance, count_by_group, measure
from medprep.splitting.bounds import Integers
from medprep.splitting.disguise import disguise
from medprep.splitting.files import HELD_OUT, FoldFiles, read_with_holdout, split_off_folds
from medprep.splitting.grouping import choose_groups, link_rows, warn_of_split_patients
from medprep.splitting.groups import bind
from medprep.splitting.labelling import default_labels, likely_labels, read_indicators
from medprep.splitting.search import FREE
from medprep.splitting.sheet import Sheet, open_sheet, read_joined
from medprep.store.destination import Destination, Location
from medprep.tables import Table, read_table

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


def folds(
    table: Location,
    *,
    group: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    folds: int | None = None,
    seed: int = 0,
    long: str | None = None,
    join: Location | None = None,
    on: str | None = None,
    key_file: Location | None = None,
    holdout: float | None = None,
    extend: Location | None = None,
    out: Location | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Folds:
    """Write the table again with a `fold` column: no group in two folds, and labels even.

    >>> folds("train.csv", group="patient_id", label=["cancer", "density"])  # doctest: +SKIP
    """
    _check_flags(folds, seed, holdout, join, on, key_file)
    files = FoldFiles(table, out)
    pseudonyms = read_key(key_file, Destination.of_table(join)) if key_file and join else None
    images = read_joined(join)
    sheet = open_sheet(_without_folds(table), long, images, on, pseudonyms)
    unmatched = _report_join(sheet)
    groups = choose_groups(sheet, _listed(group))
    labels = _listed(label) or default_labels(sheet)
    indicators = read_indicators(sheet, labels)

    shown, originals = sheet.table, None
    if pseudonyms and key_file and sheet.join:
        shown, replaced = disguise(sheet, sheet.join, pseudonyms, groups, labels)
        originals = Originals(key_file)
        originals.add(replaced)
        if extend:  # the old table knows its groups by their pseudonyms alone
            if any("~" in name and not sheet.has(name) for name in groups):
                raise UsageError(
                    "--extend cannot find a --group pattern in pseudonyms. "
                    "Put that part of the id in a column of its own."
                )
            sheet = open_sheet(shown, long, images, on)

    links = link_rows(sheet, groups)
    if extend:
        old, old_fold = read_with_holdout(extend)
        folds = _folds_of_earlier(folds, old_fold, extend)
        old_sheet = open_sheet(old, long, images, on)
        row_group, earlier = bind_to_earlier(sheet, links, old_sheet, old_fold, groups)
    else:
        folds = folds or _DEFAULT_FOLDS
        row_group = bind(list(links.values()), len(sheet))
        earlier = np.full(row_group.max() + 1, FREE)
    counts = count_by_group(indicators, row_group)
    group_fold = assign(counts, earlier, folds, holdout, seed)
    fold = group_fold[row_group]

    balance = measure(indicators, row_group, fold, folds)
    _warn_of_rare_labels(balance, folds)
    warn_of_split_patients(sheet, groups, fold)
    if not dry_run:
        if originals:
            originals.save()
        files.write(shown, fold)
    held = _holdout(counts[group_fold == HELD_OUT])
    outputs = [files.folds, files.holdout] if held else [files.folds]
    return Folds(folds, seed, groups, balance, held, unmatched, [] if dry_run else outputs)


def measure_folds(
    table: Location,
    *,
    group: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    long: str | None = None,
    join: Location | None = None,
) -> Balance:
    """The balance of any table with a `fold` column. By default, of all that look like labels."""
    rest, fold = split_off_folds(read_table(table))
    if not len(fold):
        raise UsageError(f"{table} has no rows.")
    sheet = open_sheet(rest, long, read_joined(join))
    groups = choose_groups(sheet, _listed(group))
    indicators = read_indicators(sheet, _listed(label) or likely_labels(rest, besides=groups))
    row_group = bind(list(link_rows(sheet, groups, report=False).values()), len(sheet))
    return measure(indicators, row_group, fold, int(fold.max()) + 1)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _check_flags(
    folds: int | None, seed: int, holdout: float | None, join: object, on: object, key_file: object
) -> None:
    if folds is not None and folds < 2:
        raise UsageError(f"--folds {folds}: give 2 or more.")
    if seed < 0:
        raise UsageError(f"--seed {seed}: give a whole number from 0.")
    if holdout and not 0.001 <= holdout <= 0.999:
        raise UsageError(f"--holdout {holdout:g}: give a fraction of the rows, such as 0.2.")
    if join is None and (on or key_file):
        raise UsageError(f"{'--on' if on else '--key-file'} is for --join. Give the manifest too.")


def _without_folds(path: Location) -> Table:
    table = read_table(path)
    if table.find("fold") is not None:
        raise UsageError(
            f"{path} already has a 'fold' column. Give the table without it; "
            f"to keep its folds, add --extend {path}."
        )
    if not table.rows:
        raise UsageError(f"{path} has a header and no rows. Give a row for each image or study.")
    return table


def _report_join(sheet: Sheet) -> int:
    if sheet.join is None:
        return 0
    name = sheet.table.columns[sheet.join.ids.column]
    log.info("Joined '%s' to the manifest by %s.", name, sheet.join.matching.way)
    if len(unmatched := sheet.join.unmatched()):
        fit = "no image, or several files," if sheet.join.matching.ambiguous else "no image"
        log.warning("The manifest has %s for %s.", fit, sheet.some_rows(unmatched))
    return len(unmatched)


def _holdout(counts: Integers) -> Holdout | None:
    rows, *labels = counts.sum(axis=0).tolist()
    return Holdout(rows, len(counts), labels) if rows else None


def _folds_of_earlier(asked: int | None, old_fold: Integers, path: Location) -> int:
    count = int(old_fold.max(initial=0)) + 1
    if count < 2:
        raise UsageError(f"--extend {path} has fewer than 2 folds. Make new ones without it.")
    if asked not in (None, count):
        raise UsageError(f"--folds {asked}, but {path} has {count}. Leave out --folds.")
    return count


def _warn_of_rare_labels(balance: Balance, folds: int) -> None:
    if rare := [f"{s.name} ({s.groups})" for s in balance.labels if s.groups < folds]:
        more = f" and {len(rare) - _NAMES_SHOWN} more" if len(rare) > _NAMES_SHOWN else ""
        log.warning(
            "Some folds have no row of labels that are in fewer groups than there are folds: %s.",
            ", ".join(rare[:_NAMES_SHOWN]) + more,
        )
