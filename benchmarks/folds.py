"""Balance and time of `medprep folds` beside other splitters, and how it grows with the table.

    python benchmarks/folds.py [TABLES_FOLDER]

Prints Markdown. Without a folder, the tables are generated. A folder holds label tables and a
`baselines.json` that lists, for each, its `file`, `group`, `labels` and `label_kind`.
Needs the `bench` extra.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from medprep.splitting.balance import measure
from medprep.splitting.counts import count_by_group
from medprep.splitting.groups import bind, link_rows
from medprep.splitting.label_reader import read_indicators
from medprep.splitting.label_table import LabelTable
from medprep.splitting.search import split
from medprep.store.cells import write_csv
from medprep.tables import read_table

FOLDS = 5


def generate(path, rows, groups, labels, rarest):
    """Groups of uneven size, and labels from 30% down to `rarest` that cluster in groups."""
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 0.8, groups)
    extra = random.choice(groups, rows - groups, p=weights / weights.sum())
    group = random.permutation(np.concatenate([np.arange(groups), extra]))
    rates = np.geomspace(0.3, rarest, labels)
    risk = random.beta(2 * rates, 2 * (1 - rates), (groups, labels))
    columns = [(random.random(rows) < risk[group, n]).astype(int).tolist() for n in range(labels)]
    names = [f"finding_{n}" for n in range(labels)]
    ids = (f"image_{n:07}" for n in range(rows)), (f"patient_{n:06}" for n in group)
    write_csv(path, ["image_id", "patient_id", *names], zip(*ids, *columns, strict=True))
    return {"file": path.name, "group": "patient_id", "labels": names, "label_kind": "binary"}


def by_medprep(indicators, group):
    return split(count_by_group(indicators, group), [1] * FOLDS)[group]


def by_group_kfold(indicators, group):
    return as_folds(GroupKFold(FOLDS).split(group, groups=group), len(group))


def by_stratified_group_kfold(indicators, group):
    """It takes one class a row, so each combination of labels is a class."""
    classes = np.unique(as_matrix(indicators, len(group)), axis=0, return_inverse=True)[1]
    return as_folds(StratifiedGroupKFold(FOLDS).split(group, classes, group), len(group))


def by_iterative_stratification(indicators, group):
    """It knows nothing of groups. A column of ones lets it take a single label too."""
    labels = np.column_stack([as_matrix(indicators, len(group)), np.ones(len(group), bool)])
    splitter = MultilabelStratifiedKFold(FOLDS, shuffle=True, random_state=0)
    return as_folds(splitter.split(group, labels), len(group))


SPLITTERS = {
    "medprep": by_medprep,
    "GroupKFold": by_group_kfold,
    "StratifiedGroupKFold": by_stratified_group_kfold,
    "iterative-stratification": by_iterative_stratification,
}


def as_matrix(indicators, rows):
    matrix = np.zeros((rows, len(indicators)), bool)
    for column, indicator in zip(matrix.T, indicators, strict=True):
        column[indicator.rows] = True
    return matrix


def as_folds(splits, rows):
    fold = np.empty(rows, np.int64)
    for number, (_, tested) in enumerate(splits):
        fold[tested] = number
    return fold


def compare(folder, case):
    """Only the split is timed: every splitter gets the labels and groups ready made."""
    table = read_table(folder / case["file"])
    is_long = case["label_kind"] == "long"
    data = LabelTable.of(table, table.columns[0] if is_long else None, None)
    indicators = read_indicators(data, table.columns[1:] if is_long else case["labels"])
    links = link_rows(data, [] if is_long else [case["group"]])
    group = bind(list(links.values()), len(data))
    if is_long:  # a row an image, as the other splitters need
        indicators = [each._replace(rows=group[each.rows]) for each in indicators]
        group = np.unique(group)
    for name, splitter in SPLITTERS.items():
        start = time.perf_counter()
        fold = splitter(indicators, group)
        seconds = time.perf_counter() - start
        got = measure(indicators, group, fold, FOLDS)
        figures = (got.worst_deviation, got.mean_deviation, got.rows.deviation)
        print_row(case["file"], name, *map(percent, figures), got.leaked_groups, f"{seconds:.2f}")
        if splitter is by_medprep:
            bounds = (got.worst_bound, got.mean_bound, got.rows.bound)
    print_row(case["file"], "*lower bound*", *map(percent, bounds), 0, "")


def scale(folder, rows):
    """The whole command, from reading the table to writing the folds."""
    case = generate(folder / f"{rows}.csv", rows, rows // 10, 14, 0.003)
    flags = ["--group=patient_id", *(f"--label={name}" for name in case["labels"]), "--json", "-q"]
    command = [sys.executable, "-m", "medprep", "folds", folder / case["file"], *flags]
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        balance = json.load(output)["balance"]
    worst, bound = percent(balance["worst_deviation"]), percent(balance["worst_bound"])
    print_row(f"{rows:,}", f"{rows // 10:,}", worst, bound, f"{seconds:.1f}", round(peak / 1e6))


def percent(fraction):
    return f"{fraction:.2%}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def main(scratch):
    warnings.filterwarnings("ignore", "The least populated class")
    if sys.argv[1:]:
        folder = Path(sys.argv[1])
        cases = json.loads((folder / "baselines.json").read_text())
    else:
        folder = scratch
        shapes = {"small-groups": (6000, 4000, 14, 0.005), "large-groups": (30_000, 600, 8, 0.02)}
        cases = [generate(folder / f"{name}.csv", *shape) for name, shape in shapes.items()]
    print_head("Table", "Splitter", "Worst label", "Mean label", "Size", "Leaked groups", "Seconds")
    for case in cases:
        compare(folder, case)
    print_head("Rows (14 labels)", "Groups", "Worst label", "Its bound", "Seconds", "Peak MB")
    for rows in (10_000, 100_000, 1_000_000):
        scale(scratch, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
