"""What the runs of a table reveal about how they were counted. None means: too little."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medprep.labels.runs.codec import Numbers, Runs, Size, pair_up

_SMOOTHER = 1.5
"""How many times shorter an outline must be to count."""
_FEWEST_WRAPS = 8


class ParsedCell(NamedTuple):
    numbers: Numbers
    size: Size


def find_relative(cells: Sequence[ParsedCell]) -> bool | None:
    """Return whether the starts are relative: such hardly ever rise, and their sum fits."""
    for_absolute = for_relative = 0
    for numbers, (height, width) in cells:
        fits = numbers.sum() <= height * width + 1
        if len(numbers) < 4:
            continue
        if pair_up(numbers, 0, relative=False).rise:
            for_absolute += len(numbers) > 4 or not fits  # two relative runs rise by chance
        elif fits:
            for_relative += 1
        else:
            for_absolute += 1
    return None if for_absolute == for_relative else for_relative > for_absolute


def find_order(masks: Sequence[tuple[Runs, Size]]) -> str | None:
    """Return `row` or `column`. Unless an image is square, the wrong one tears it into stripes."""
    telling = [
        (runs, size) for runs, size in masks if size[0] != size[1] and _has_shape(runs, size)
    ]
    as_rows = sum(_outline(runs, width) for runs, (_, width) in telling)
    as_columns = sum(_outline(runs, height) for runs, (height, _) in telling)
    if max(as_rows, as_columns) <= _SMOOTHER * min(as_rows, as_columns):
        return None
    return "row" if as_rows < as_columns else "column"


def find_base_by_wrapping(masks: Sequence[tuple[Runs, Size]], order: str) -> int | None:
    """Return the base, 0 or 1, given runs that were read with base 0.

    The wrong base pushes a shape that touches an edge round to the opposite edge.
    """
    wraps = [0, 0]
    for (starts, ends), (height, width) in masks:
        line = width if order == "row" else height
        for base in (0, 1):
            wraps[base] += int(((starts - base) // line != (ends - 1 - base) // line).sum())
    return wraps.index(min(wraps)) if max(wraps) >= 4 * min(wraps) + _FEWEST_WRAPS else None


def find_line(masks: Sequence[Runs]) -> int | None:
    """Return the length of a scan line: the commonest step between like edges of nearby runs."""
    edges = [edge for runs in masks for edge in runs]
    steps = [edge[skip:] - edge[:-skip] for edge in edges for skip in (1, 2, 3)]
    values, counts = np.unique(np.concatenate([np.empty(0, np.int64), *steps]), return_counts=True)
    if not len(counts) or counts.max() < 10:
        return None
    commonest = values[np.argsort(-counts, kind="stable")[:5]].tolist()
    return int(min(commonest, key=lambda line: sum(_outline(runs, line) for runs in masks)))


def find_better_line(masks: Sequence[Runs], size: Size, order: str) -> int | None:
    """Return a length of scan line that gives far smoother shapes than this size does."""
    masks = [runs for runs in masks if _has_shape(runs, size)]
    own = sum(_outline(runs, size[order == "row"]) for runs in masks)
    is_torn = own > 0.6 * sum(int((runs.ends - runs.starts).sum()) for runs in masks)
    line = find_line(masks) if is_torn else None
    return line if line and own > 2 * sum(_outline(runs, line) for runs in masks) else None


def _has_shape(runs: Runs, size: Size) -> bool:
    """Return whether the runs can tell anything: few, or whole lines, look smooth either way."""
    return len(runs.starts) >= 3 and bool((runs.ends - runs.starts).mean() < max(size))


def _outline(runs: Runs, line: int) -> int:
    """Return how many pixels have no neighbour in the next scan line."""
    starts, ends = runs
    before = np.append(0, np.cumsum(ends - starts))

    def covered(up_to: Numbers) -> int:
        begun = np.searchsorted(starts, up_to)
        return int((before[begun] - np.maximum(ends[begun - 1] - up_to, 0)).sum())

    return int(before[-1]) - covered(ends + line) + covered(starts + line)
