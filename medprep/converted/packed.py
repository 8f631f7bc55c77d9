"""Many small values in a few arrays.

Reading a list changes its items' reference counts, so each forked worker would soon copy it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class PackedTexts:
    """A list of texts."""

    def __init__(self, texts: Iterable[str]) -> None:
        encoded = [text.encode() for text in texts]
        self._edges = np.cumsum([0, *map(len, encoded)])
        self._bytes = b"".join(encoded)

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._edges[index] : self._edges[index + 1]].decode()


class PackedLists:
    """A list of lists of numbers, or of rows of numbers."""

    def __init__(self, lists: Sequence[Sequence[Any]], dtype: Any = np.int64) -> None:
        self.edges = np.cumsum([0, *map(len, lists)])
        self.items: NDArray[Any] = np.array([item for items in lists for item in items], dtype)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, index: int) -> NDArray[Any]:
        return self.items[self.edges[index] : self.edges[index + 1]]

    def reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each list of indices, `operation` over its `values`. None may be empty."""
        return operation.reduceat(values[self.items], self.edges[:-1])
