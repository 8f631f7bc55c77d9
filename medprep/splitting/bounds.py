"""The imbalance that no split can avoid, because groups cannot be cut.

With `shares` such as (1, 1, 1, 1, 1) or (1, 4), a part's *excess* of a label is
`sum(shares) * its count - its share * total`: a whole number that is 0 where the part is fair.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def least_excess(counts: Integers, shares: Sequence[int]) -> int:
    """A lower bound on the worst part's |excess|, given each group's count of one label."""
    counts = np.sort(counts[counts > 0])[::-1]
    if not len(counts):
        return 0
    whole, total, step = sum(shares), int(counts.sum()), int(np.gcd.reduce(counts))
    if len(set(shares)) > 1:
        misses = [share * total % (whole * step) for share in shares]
        rounding = max(min(miss, whole * step - miss) for miss in misses)
        return max(rounding, whole * int(counts[0]) - max(shares) * total)
    parts = len(shares)
    running = np.concatenate([[0], np.cumsum(counts // step, dtype=np.int64)])
    fullest, emptiest = step * _fullest(running, parts), step * _emptiest(running, parts)
    return shares[0] * max(parts * fullest - total, total - parts * emptiest)


def _fullest(running: Integers, parts: int) -> int:
    """Of the `n * parts + 1` largest groups, some part holds `n + 1`."""
    ends = np.arange(1, len(running), parts)
    crowded = running[ends] - running[ends - np.arange(len(ends)) - 1]
    return max(int(crowded.max()), -(-int(running[-1]) // parts))


def _emptiest(running: Integers, parts: int) -> int:
    """The `n` largest groups fill at most `n` parts, and the other parts share what is left."""
    left = running[-1] - running[np.minimum(np.arange(parts), len(running) - 1)]
    return int((left // np.arange(parts, 0, -1)).min())
