"""Many texts in little memory."""

from collections.abc import Iterable

import numpy as np


class PackedTexts:
    """One buffer in place of a list, whose reference counts make each forked worker copy it."""

    def __init__(self, texts: Iterable[str]) -> None:
        encoded = [text.encode() for text in texts]
        self._edges = np.cumsum([0, *map(len, encoded)])
        self._bytes = b"".join(encoded)

    def __getitem__(self, place: int) -> str:
        return self._bytes[self._edges[place] : self._edges[place + 1]].decode()
