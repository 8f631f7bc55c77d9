"""Run-length encoding: from text to runs to pixels, and back."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from medprep.errors import InputError, UsageError
from medprep.labels.runs.coco_counts import pack_coco_counts, unpack_coco_counts
from medprep.labels.runs.dialects import Dialect
from medprep.settings import parse_size

Numbers = NDArray[np.int64]
Size = tuple[int, int]

MOST_PIXELS = 2**31
"""Of one mask, over all of its channels."""

_EMPTY = {
    *("", "-", "[]", "-1", "-1.0", "0", "1 0", "0 0"),
    *("nan", "na", "n/a", "<na>", "none", "null"),
}
_PLAIN = b"0123456789 \t\r\n"


class Runs(NamedTuple):
    """Half-open ranges of pixels along the scan, from 0. None is empty."""

    starts: Numbers
    ends: Numbers

    @property
    def rise(self) -> bool:
        """Whether the runs are in order and none overlaps another."""
        return not np.count_nonzero(self.starts[1:] < self.ends[:-1])

    def merged(self) -> "Runs":
        """Return the same pixels, as runs that rise."""
        if self.rise:
            return self
        order = np.argsort(self.starts, kind="stable")
        starts, ends = self.starts[order], np.maximum.accumulate(self.ends[order])
        gaps = starts[1:] > ends[:-1]
        return Runs(starts[np.append(True, gaps)], ends[np.append(gaps, True)])


def decode_rle(
    text: str | Sequence[int] | float | None,
    size: Size,
    dialect: str = "kaggle",
    *,
    order: str | None = None,
    base: int | None = None,
    relative: bool | None = None,
) -> NDArray[np.uint8]:
    """Return the mask of zeros and ones that a cell of runs stands for.

    Args:
        text: The runs, as text or as numbers. None and NaN are empty masks.
        size: The mask's height and width.
        dialect: The data set whose way of counting runs to use, such as `siim` or `coco`.
        order: `row` or `column`: the direction of the runs, if not the dialect's.
        base: 0 or 1: the number of the first pixel, if not the dialect's.
        relative: Whether a run's start counts from the end of the run before.

    Example:
        >>> decode_rle("1 3", (2, 3)).tolist()
        [[1, 1, 0], [1, 0, 0]]
    """
    chosen = Dialect.named(dialect).overridden(order, base, relative)
    size = check_size(size)
    if isinstance(text, bytes):  # as pycocotools gives its counts
        text = text.decode("latin-1")
    elif not isinstance(text, str) and isinstance(text, Sequence | np.ndarray):
        text = f"[{' '.join(map(str, text))}]"
    return paint(read_runs(str(text), size, chosen).merged(), size, chosen.order)


def encode_rle(
    mask: NDArray[Any],
    dialect: str = "kaggle",
    *,
    order: str | None = None,
    base: int | None = None,
    relative: bool | None = None,
) -> str:
    """Return the runs of a mask, as the text of a table's cell.

    Args:
        mask: An array of two dimensions, which holds 0 and at most one other value.
        dialect: The data set whose way of counting runs to use, such as `siim` or `coco`.
        order: `row` or `column`: the direction of the runs, if not the dialect's.
        base: 0 or 1: the number of the first pixel, if not the dialect's.
        relative: Whether a run's start counts from the end of the run before.

    Example:
        >>> encode_rle(np.array([[1, 1, 0], [1, 0, 0]]), order="row")
        '1 2 4 1'
    """
    mask = np.asarray(mask)
    if mask.ndim != 2:
        raise UsageError(f"A mask has two dimensions, and this one has the shape {mask.shape}.")
    if not is_binary(mask):
        raise UsageError("The mask has several values. Give `mask > 0.5`, or `mask == label`.")
    return write_runs(mask, Dialect.named(dialect).overridden(order, base, relative))


def check_size(size: Size, channels: int = 1) -> Size:
    height, width = map(int, size)
    if min(height, width) < 1:
        raise InputError("bad-size", f"a mask cannot be {height}x{width}; check its size")
    if height * width * channels > MOST_PIXELS:
        message = f"{height}x{width} is above the limit of {MOST_PIXELS:,} pixels; check the size"
        raise InputError("too-large", message)
    return height, width


def parse_mask_size(typed: str | int | Size | None, flag: str) -> Size | None:
    """Return a flag's height and width, or raise UsageError if no mask can have them."""
    try:
        return None if typed is None else check_size(parse_size(typed, flag))
    except InputError as error:
        raise UsageError(f"{flag}: {error}.") from None


def is_binary(mask: NDArray[Any]) -> bool:
    if mask.dtype == bool or not mask.any():
        return True
    most = mask.max()
    whole = mask.dtype.kind != "f" or most in (1, 255)  # a lone 0.01 is a probability
    return bool(whole and most > 0 and np.count_nonzero(mask) == np.count_nonzero(mask == most))


def is_empty(text: str) -> bool:
    """Whether a cell is one of the ways to say that there is no mask."""
    return len(text) < 20 and text.strip().lower() in _EMPTY


def parse_numbers(text: str) -> Numbers:
    """Return the whole numbers of a cell: between spaces, or as a list in brackets."""
    data = text.encode(errors="replace")
    if data.translate(None, _PLAIN):
        text = text.replace("\xa0", " ").strip()
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1].replace(",", " ")
        text = re.sub(r"(?<=[0-9])\.0+(?!\S)", "", text)
        if stray := re.search(r"[^0-9 \t\r\n]", text):
            message = f"it holds {stray[0]!r}, where runs have only whole numbers and spaces"
            raise InputError("bad-rle", message)
        data = text.encode()
    if not data.strip():
        return np.empty(0, np.int64)
    numbers: Numbers = np.fromstring(data, np.int64, sep=" ")
    if _most(numbers) > MOST_PIXELS:  # which also keeps their sums from overflowing
        raise InputError("bad-rle", "it holds a number above the pixels of any mask")
    return numbers


def pair_up(numbers: Numbers, base: int, relative: bool) -> Runs:
    """Return the runs of starts and lengths in turn, without those of no length."""
    if len(numbers) % 2:
        message = f"it has an odd count of numbers ({len(numbers):,}); each start needs a length"
        raise InputError("bad-rle", message)
    lengths = numbers[1::2]
    ends = (np.cumsum(numbers)[1::2] if relative else numbers[::2] + lengths) - base
    starts = ends - lengths
    if np.count_nonzero(lengths) == len(lengths):
        return Runs(starts, ends)
    return Runs(starts[lengths > 0], ends[lengths > 0])


def read_runs(text: str, size: Size, dialect: Dialect) -> Runs:
    """Return a cell's runs, or raise InputError unless all lie inside a mask of this size."""
    height, width = size
    if dialect.is_coco:
        is_list = re.fullmatch(r"\[[0-9, ]*\]|[0-9]+( [0-9]+)+", text)
        numbers = parse_numbers(text) if is_list else unpack_coco_counts(text)
        if (total := int(numbers.sum())) != height * width:
            message = f"its counts add up to {total:,}, and not to {height}x{width} pixels"
            raise InputError("bad-rle", message)
        numbers = numbers[: len(numbers) // 2 * 2]
    else:
        numbers = parse_numbers("" if is_empty(text) else text)
    runs = pair_up(numbers, dialect.base, dialect.relative)
    if np.count_nonzero(runs.starts < 0):
        message = "a run starts at 0, where pixels count from 1; if they do not, give --base 0"
        raise InputError("bad-rle", message)
    if len(runs.ends) and (end := _most(runs.ends)) > height * width:
        message = f"a run ends at pixel {end:,}, past the end of {height}x{width}; check the size"
        raise InputError("bad-rle", message)
    return runs


def paint(runs: Runs, size: Size, order: str) -> NDArray[np.uint8]:
    """Return zeros and ones from runs that rise. In column order it is a transposed view."""
    height, width = size
    edges = np.empty(2 * len(runs.starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, runs.starts, runs.ends, height * width
    values = np.zeros(len(edges) - 1, np.uint8)
    values[1::2] = 1
    scan = values.repeat(edges[1:] - edges[:-1])
    return scan.reshape(height, width) if order == "row" else scan.reshape(width, height).T


def write_runs(mask: NDArray[Any], dialect: Dialect) -> str:
    """Return the cell for a mask's pixels that are not 0."""
    scan = np.zeros(mask.size + 2, bool)
    lines = mask if dialect.order == "row" else mask.T
    scan[1:-1].reshape(lines.shape)[...] = lines
    edges = np.flatnonzero(scan[1:] != scan[:-1])
    if dialect.is_coco:
        closed = edges if scan[-2] else np.append(edges, mask.size)
        counts = np.diff(closed, prepend=0).tolist()
        return pack_coco_counts(counts) if dialect.name == "coco" else str(counts)
    edges += dialect.base
    if dialect.relative:
        edges = np.diff(edges, prepend=0)
    else:
        edges[1::2] -= edges[::2]
    return " ".join(map(str, edges.tolist())) or dialect.empty


def _most(numbers: Numbers) -> int:
    """Return the highest. On a cell's few hundred numbers, `max` costs several times as much."""
    return int(numbers[numbers.argmax()])
