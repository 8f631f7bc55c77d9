"""COCO's compressed counts.

A number is groups of five bits, lowest first, each a character from `0` (48). A sixth bit says that
another group follows, and the last group's top bit is the sign. From the fourth number on, each is
the difference from the count two before.
"""

import numpy as np
from numpy.typing import NDArray

from medprep.errors import InputError

_FIRST_CHARACTER, _MORE, _SIGN = 48, 32, 16
_MOST_GROUPS = 7


def unpack_coco_counts(text: str) -> NDArray[np.int64]:
    damaged = InputError("bad-rle", "its counts are not a COCO string; export the file again")
    if not text or not text.isascii():
        raise damaged
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    if codes.min() < 0 or codes.max() >= 2 * _MORE or codes[-1] >= _MORE:
        raise damaged
    lasts = np.flatnonzero(codes < _MORE)
    groups = np.diff(lasts, prepend=-1)
    if groups.max() > _MOST_GROUPS:
        raise damaged
    firsts = lasts - groups + 1
    shifts = 5 * (np.arange(len(codes)) - firsts.repeat(groups))
    counts: NDArray[np.int64] = np.add.reduceat((codes % _MORE) << shifts, firsts)
    counts -= (codes[lasts] >= _SIGN) * (1 << 5 * groups)
    counts[1::2] = counts[1::2].cumsum()
    counts[2::2] = counts[2::2].cumsum()
    if counts.min() < 0 or counts.max() >= 1 << 5 * _MOST_GROUPS:
        raise damaged
    return counts


def pack_coco_counts(counts: list[int]) -> str:
    characters = bytearray()
    for place, count in enumerate(counts):
        rest = count - counts[place - 2] if place > 2 else count
        while not -_SIGN <= rest < _SIGN:
            rest, group = divmod(rest, _MORE)
            characters.append(_FIRST_CHARACTER + _MORE + group)
        characters.append(_FIRST_CHARACTER + rest % _MORE)
    return characters.decode()
