"""Divide groups among parts so that each part gets its share of every label.

Groups are placed one by one, then exchanged between pairs of parts until every label is at its
lower bound, or until a fixed number of attempts has gained nothing. Both steps lower a weighted
sum of squared excesses (see `bounds`). A label that stays off its bound gains weight, which gets
the search out of local minima.

The result is the same on every machine: matrix products see only whole numbers whose sums stay
below 2**53, so they are exact in whatever order BLAS adds them, and fractions are summed by `fsum`.
"""

from collections.abc import Sequence
from math import fsum, inf

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medprep.splitting.bounds import Integers, least_excess
from medprep.splitting.counts import Counts
from medprep.splitting.seeded import SeededRandom

Floats = NDArray[np.float64]

FREE = -1
_NOBODY = -1  # fills an offer of fewer than three groups
_SINGLES, _OFFERS = 192, 320  # from each side of an exchange; every pair of offers is priced
_PATIENCE, _PATIENCE_A_GROUP = 1_500, 25  # attempts since the last gain of 1%
_MOST_ATTEMPTS = 10_000
_GROWTH, _DECAY = 1.4, 0.99


def split(
    counts: Counts, shares: Sequence[int], seed: int = 0, pinned: Integers | None = None
) -> Integers:
    """Return each group's part.

    `pinned` gives the part of groups that must stay where they are, and `FREE` for the others.
    """
    part = np.full(len(counts[0].groups), FREE, np.int64) if pinned is None else pinned.copy()
    if (part != FREE).all():
        return part
    search = _Search(_canonical(counts), shares, part, SeededRandom(seed))
    search.place_groups()
    return search.improve()


class _Search:
    def __init__(self, counts: Counts, shares: Sequence[int], part: Integers, random: SeededRandom):
        self.part, self.random = part, random
        self.shares, self.whole = np.array(shares), sum(shares)
        self.free = np.flatnonzero(part == FREE)
        self.kind, self.kinds = _kinds(counts)
        self.totals = np.array([n.sum() for _, n in counts], float)
        self.largest = np.array([n.max() for _, n in counts], float)
        self.bounds = np.array([least_excess(n, shares) for _, n in counts])
        pinned = [np.bincount(part[groups] + 1, n, len(shares) + 1)[1:] for groups, n in counts]
        self.held = np.column_stack(pinned).astype(float)
        self.weights = 1 / (self.totals * self.totals)
        self.urgency = np.ones(len(self.totals))

    def place_groups(self) -> None:
        """Heaviest in rare labels first, each group goes where its labels are most lacking."""
        weights = _whole_numbers(self.weights, 3 * self.totals * self.totals)
        heft = np.einsum("kl,kl,l->k", self.kinds, self.kinds, weights, dtype=float)
        # Jittered, so that seeds differ in large groups too.
        heft *= 1024 + self.random.below(1024, len(heft))
        groups = self.random.shuffled(self.free)
        groups = groups[np.argsort(self.kind[groups], kind="stable")]
        edges = np.searchsorted(self.kind[groups], np.arange(len(heft) + 1)).tolist()
        for kind in np.argsort(-heft, kind="stable").tolist():
            start, end = edges[kind], edges[kind + 1]
            while start < end:
                batch = 1 + (end - start) // (4 * self.whole)  # alike groups go many at a time
                load = batch * self.kinds[kind].astype(float)
                chosen = (((2 * self.held + load) @ (weights * load)) / self.shares).argmin()
                self.held[chosen] += load
                self.part[groups[start : start + batch]] = chosen
                start += batch

    def improve(self) -> Integers:
        """The best split met while exchanging groups."""
        best, lowest, last_gain = self.part, inf, 0
        patience = min(_PATIENCE, _PATIENCE_A_GROUP * len(self.free))
        for attempt in range(_MOST_ATTEMPTS):
            excess = self.whole * self.held - np.outer(self.shares, self.totals)
            worst = np.abs(excess).max(axis=0)
            shortfall = self._shortfall(worst)
            if shortfall < 0.99 * lowest:
                last_gain = attempt
            if shortfall < lowest:
                best, lowest = self.part.copy(), shortfall
            if not shortfall or attempt > last_gain + patience:
                break
            label = self.random.pick(np.flatnonzero(worst > self.bounds))
            giver, taker = self._partners(excess[:, label], self.bounds[label])
            if not self._exchange(giver, taker, label, excess[giver] - excess[taker]):
                self._urge(label, worst[label])
        return best

    def _shortfall(self, worst: Floats) -> float:
        """How far the sizes, the worst label and the mean label are from their bounds, summed."""
        size, *labels = (worst / self.totals).tolist()
        size_bound, *bounds = (self.bounds / self.totals).tolist()
        in_the_worst = max(labels, default=0) - max(bounds, default=0)
        in_the_mean = (fsum(labels) - fsum(bounds)) / max(len(labels), 1)
        return fsum((size - size_bound, in_the_worst, in_the_mean))

    def _urge(self, label: int, worst: float) -> None:
        # A bound may be out of reach; the limit keeps such a label from spoiling all the others.
        limit = 1 + self.whole * self.totals[label] / worst
        self.urgency = 1 + (self.urgency - 1) * _DECAY
        self.urgency[label] = min(self.urgency[label] * _GROWTH, limit)

    def _partners(self, excess: Floats, bound: int) -> tuple[int, int]:
        """A part that is off the bound and one on the other side of fair, the fuller one first."""
        off = self.random.pick(np.flatnonzero(np.abs(excess) > bound))
        other = self.random.pick(np.flatnonzero(excess * excess[off] < 0))
        return (off, other) if excess[off] > 0 else (other, off)

    def _exchange(self, giver: int, taker: int, label: int, gap: Floats) -> bool:
        """Make the best exchange of two parts' offers unless it does harm. Was it a gain?"""
        given, taken = self._offers(giver, label), self._offers(taker, label)
        x, y = (self.kinds[self.kind[o]].sum(axis=1, dtype=float) for o in (given, taken))
        reach = 6 * self.largest
        terms = reach * (self.whole * reach + np.abs(gap))
        weights = _whole_numbers(self.weights * self.urgency, terms)
        # Moving d = x - y changes the sum of squares in proportion to whole * d * d - gap * d.
        change = (x * (-2 * self.whole * weights)) @ y.T
        change += ((self.whole * x * x) @ weights)[:, None]
        change += (self.whole * y * y) @ weights
        change[change == 0] = inf  # like for like leads nowhere
        change -= (x @ (gap * weights))[:, None]
        change += y @ (gap * weights)
        i, j = divmod(int(change.argmin()), len(y))
        if change[i, j] <= 0:
            self.part[given[i][given[i] != _NOBODY]] = taker
            self.part[taken[j][taken[j] != _NOBODY]] = giver
            self.held[giver] -= x[i] - y[j]
            self.held[taker] += x[i] - y[j]
        return bool(change[i, j] < 0)

    def _offers(self, part: int, label: int) -> Integers:
        """What a part could give up, a row each: one group, two or three, or (last) nothing.

        Bundles make the fine adjustments where groups are few and large.
        """
        offers = np.full((_OFFERS, 3), _NOBODY)
        members = self.free[self.part[self.free] == part]
        if not len(members):
            return offers[:1]
        has_label = self.kinds[self.kind[members], label] > 0
        carriers = self.random.some(members[has_label], _SINGLES // 2)
        drawn = np.concatenate([carriers, self.random.some(members, 4 * _SINGLES)])
        first_of_kind = np.sort(np.unique(self.kind[drawn], return_index=True)[1])
        singles = drawn[first_of_kind[:_SINGLES]]
        offers[: len(singles), 0] = singles
        bundles = offers[len(singles) : -1]
        bundles[:] = drawn[self.random.below(len(drawn), bundles.size)].reshape(-1, 3)
        bundles[::2, 2] = _NOBODY
        bundles.sort(axis=1)
        bundles[:, 1:][bundles[:, 1:] == bundles[:, :-1]] = _NOBODY
        return offers


def _canonical(counts: Counts) -> Counts:
    """Return the counts without empty or repeated labels, in an order that no name affects."""
    distinct = {
        np.column_stack([~column.groups, column.counts]).astype(">u4").tobytes(): column
        for column in counts[1:]
        if len(column.groups)
    }
    return [counts[0], *(distinct[packed] for packed in sorted(distinct))]


def _kinds(counts: Counts) -> tuple[Integers, NDArray[np.unsignedinteger]]:
    """Return each group's kind, and each kind's counts. The last of both is `_NOBODY`'s.

    Groups with the same counts are of one kind. Kinds are numbered as they first appear.
    """
    kind, largest = np.zeros(len(counts[0].groups), np.int64), int(counts[0].counts.max())
    unused = 1
    for groups, n in counts:  # each label divides the kinds so far
        divided = np.unique(kind[groups] * (largest + 1) + n, return_inverse=True)[1]
        kind[groups] = unused + divided
        unused += int(divided.max()) + 1
    kind, numbers = pd.factorize(kind)
    kinds = np.zeros((len(numbers) + 1, len(counts)), np.min_scalar_type(largest))
    for label, (groups, n) in enumerate(counts):
        kinds[kind[groups], label] = n
    return np.append(kind, len(numbers)), kinds


def _whole_numbers(weights: Floats, largest_terms: Floats) -> Floats:
    """Weights in the same proportions, as large as leaves every weighted sum exact."""
    return np.ceil(weights * (2.0**51 / fsum(weights * largest_terms)))
