"""Random choices that a seed fixes for good.

NumPy promises to keep PCG64's raw stream, but not what `Generator` makes of it.
"""

import numpy as np

from medprep.splitting.bounds import Integers


class SeededRandom:
    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed)

    def below(self, limit: int, count: int) -> Integers:
        return (self._bits.random_raw(count) % np.uint64(limit)).astype(np.int64)

    def pick(self, choices: Integers) -> int:
        return int(choices[self._bits.random_raw() % len(choices)])

    def shuffled(self, items: Integers) -> Integers:
        return items[np.argsort(self._bits.random_raw(len(items)), kind="stable")]

    def some(self, items: Integers, count: int) -> Integers:
        """All of the items if they are few, else `count` draws, which may repeat."""
        return self.shuffled(items) if len(items) <= count else items[self.below(len(items), count)]
