"""The arithmetic of folds: bounds, the search, groups and labels."""

import hashlib
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medprep.splitting.balance import measure
from medprep.splitting.bounds import least_excess
from medprep.splitting.counts import Column
from medprep.splitting.groups import bind
from medprep.splitting.labels import Indicator, parse_label
from medprep.splitting.search import FREE
from medprep.splitting.search import split as split_columns
from medprep.splitting.seeded import SeededRandom


def split(counts, *arguments, **keywords):
    columns = [Column(np.flatnonzero(column), column[column > 0]) for column in counts.T]
    return split_columns(columns, *arguments, **keywords)


def counts_of(groups, largest, rarities):
    """Groups of up to `largest` rows. One group in `rarity` has a label, in some of its rows."""
    random = SeededRandom(7)
    sizes = 1 + random.below(largest, groups)
    labels = [
        (random.below(rarity, groups) == 0) * (1 + random.below(10**6, groups) % sizes)
        for rarity in rarities
    ]
    return np.column_stack([sizes, *labels])


def worst_excess(counts, shares, part):
    held = np.array([counts[part == p].sum(axis=0) for p in range(len(shares))])
    return np.abs(sum(shares) * held - np.outer(shares, counts.sum(axis=0))).max(axis=0).tolist()


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=6),
    st.sampled_from([(1, 1), (1, 1, 1), (1, 1, 1, 1), (4, 1), (2, 3)]),
)
def test_no_split_beats_the_bound(counts, shares):
    counts = np.array(counts)
    splits = np.array(list(product(range(len(shares)), repeat=len(counts))))
    excess = [
        sum(shares) * (splits == part) @ counts - share * counts.sum()
        for part, share in enumerate(shares)
    ]
    assert least_excess(counts, shares) <= np.abs(excess).max(axis=0).min()


@pytest.mark.parametrize(
    ("counts", "deviation"),
    [([1] * 10, 0), ([1] * 11, 4 / 11), ([2] * 11, 4 / 11), ([1, 1], 1.5), ([6, 1, 1, 1, 1], 2)],
)
def test_the_bound_knows_whole_numbers_pairs_and_large_groups(counts, deviation):
    assert least_excess(np.array(counts), [1] * 5) / sum(counts) == pytest.approx(deviation)


@pytest.mark.parametrize("shares", [[1] * 2, [1] * 5, [1] * 10, [17, 3]])
@pytest.mark.parametrize(
    "counts",
    [
        counts_of(1500, 1, [2, 3, 5, 9, 20, 50, 200, 500]),
        counts_of(600, 60, [2, 4, 6]),
        counts_of(1500, 3, range(5, 405, 8)),
    ],
    ids=["lone rows", "large groups", "many rare labels"],
)
def test_every_label_reaches_its_bound(counts, shares):
    bounds = [least_excess(column, shares) for column in counts.T]
    assert worst_excess(counts, shares, split(counts, shares, seed=len(shares))) == bounds


def test_a_seed_gives_these_folds_on_every_machine():
    part = split(counts_of(600, 60, [2, 4, 6]), [1] * 5, seed=1)
    assert hashlib.sha256(bytes(part.tolist())).hexdigest()[:16] == "18fd7435c6e358d1"


def test_seeds_share_few_fold_mates():
    counts = counts_of(600, 60, [2, 4, 6])
    first, second = (split(counts, [1] * 5, seed) for seed in (0, 1))
    assert np.bincount(first * 5 + second).max() < 0.4 * len(counts) / 5


def test_the_order_of_labels_has_no_say():
    counts = counts_of(400, 5, [2, 4, 8])
    assert (split(counts, [1] * 5) == split(counts[:, [0, 3, 1, 2]], [1] * 5)).all()


def test_pinned_groups_stay_and_new_ones_make_up_for_them():
    counts = counts_of(600, 3, [2, 10])
    pinned = np.where(np.arange(600) < 80, 0, FREE)
    part = split(counts, [1] * 5, pinned=pinned)
    assert (part[:80] == 0).all()
    assert worst_excess(counts, [1] * 5, part) == [least_excess(c, [1] * 5) for c in counts.T]


def test_as_many_groups_as_folds_leaves_no_fold_empty():
    counts = np.array([[900, 0], [1, 1], [1, 0], [2, 2], [1, 0]])
    assert sorted(split(counts, [1] * 5)) == [0, 1, 2, 3, 4]


@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from(["", *"stuvwxyz"])), min_size=1)
)
def test_rows_are_one_group_exactly_when_a_chain_of_keys_joins_them(rows):
    columns = map(pd.Series, zip(*rows, strict=True))
    group = bind([keys[keys != ""] for keys in columns], len(rows))
    joined = np.array([[a[0] == b[0] or a[1] == b[1] != "" for a in rows] for b in rows])
    for _ in range(5):
        joined = joined @ joined
    assert (joined == (group[:, None] == group)).all()


def indicators(*cells):
    labels = parse_label("x", pd.Series(cells))
    return {each.name: each.rows.tolist() for label in labels for each in label.indicators()}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "1", "1.0", " 0"], {"x": [1, 2]}),
        (["FALSE", "True", "no"], {"x": [1]}),
        (["0", "1", "NA", ""], {"x": [1], "x=0": [0]}),
        (["1"] * 5 + ["0"], {"x": [0, 1, 2, 3, 4], "x=0": [5]}),
        (["-1", "0,5", "0.50", "-"], {"x=-1": [0], "x=0.5": [1, 2]}),
        (["Mild", "mild ", "", "None"], {"x=Mild": [0, 1], "x=None": [3]}),
        (["A|B", "b", "", "C | A"], {"x=A": [0, 3], "x=B": [0, 1], "x=C": [3]}),
        (["1 3 10 5", "", "-1", "7 2"], {"x": [0, 3]}),
    ],
)
def test_labels_are_read_as_meant(cells, expected):
    assert indicators(*cells) == expected


def test_many_numbers_are_cut_at_quantiles_and_ties_stay_together():
    found = indicators(*["0"] * 50, *(str(n / 2) for n in range(1, 51)), "")
    assert [len(rows) for rows in found.values()] == [50, 10, 10, 10, 10, 10]
    assert list(found)[:2] == ["x=0..0", "x=0.5..5"]


def test_measuring_finds_leaks_and_leaves_out_held_rows():
    group, fold = np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 1, -2])
    balance = measure([Indicator("x", np.array([2, 3, 4]))], group, fold, 2)
    assert (balance.rows.counts, balance.groups, balance.leaked_groups) == ([1, 3], [1, 3], 1)
    assert (balance.labels[0].counts, balance.worst_deviation, balance.worst_bound) == (
        [0, 2],
        1,
        0,
    )
