"""Distributions as inline SVG."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medprep.review.report.page.markup import Html, counted, tag

_WIDTH, _HEIGHT = 340, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 322, 10, 146
_MOST_BINS, _MOST_BARS, _BAR_PITCH = 40, 7, 23


def histogram(title: str, values: NDArray[Any], noun: str) -> Html:
    """Nothing if there are no values, and a bar for each value if there are only a few."""
    values = values[np.isfinite(values)]
    if not values.size:
        return Html()
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _MOST_BARS:
        shown: Counter[str] = Counter()
        for value, count in zip(distinct, counts, strict=True):
            shown[number(value)] += int(count)
        return bars(title, shown, noun)
    step = _round_step((distinct[-1] - distinct[0]) / _MOST_BINS)
    if values.dtype.kind in "iu":
        step = math.ceil(step)
    bins = np.floor(values / step + 1e-9)
    first = bins.min()
    counts = np.bincount((bins - first).astype(np.intp))
    return _figure(title, _HEIGHT, _columns(counts, first * step, step, noun))


def bars(title: str, counts: Counter[str], noun: str) -> Html:
    """The commonest categories, and the rest as one."""
    shown = counts.most_common()
    if len(shown) > _MOST_BARS:
        rest = shown[_MOST_BARS - 1 :]
        shown[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(count for _, count in rest))]
    longest = max((count for _, count in shown), default=0)
    marks = []
    for place, (name, count) in enumerate(shown):
        y, length = place * _BAR_PITCH + 4, max(1, round(115 * count / longest))
        tip = tag("title", f"{name}: {counted(count, noun)}")
        marks += [
            _text(name if len(name) < 17 else f"{name[:15]}…", 100, y + 12, "end"),
            tag("rect", tip, x=108, y=y, width=length, height=16, rx=2),
            _text(counted(count, noun), 114 + length, y + 12, "start"),
        ]
    return _figure(title, len(shown) * _BAR_PITCH + 4, iter(marks)) if shown else Html()


def number(value: float) -> str:
    """About four significant digits, with no exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _columns(counts: NDArray[Any], start: float, step: float, noun: str) -> Iterator[Html]:
    tallest = int(counts.max())
    for count in _ticks(0, tallest, at_least=1):
        y = round(_BOTTOM - (_BOTTOM - _TOP) * count / tallest, 1)
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
        yield _text(number(count), _LEFT - 6, y + 4, "end")
    pitch = (_RIGHT - _LEFT) / len(counts)
    for place in np.flatnonzero(counts):
        low, count = start + place * step, int(counts[place])
        tip = tag("title", f"{number(low)} to {number(low + step)}: {counted(count, noun)}")
        height = max(1.5, round((_BOTTOM - _TOP) * count / tallest, 1))  # a lone outlier shows
        x, y = round(_LEFT + place * pitch, 1), round(_BOTTOM - height, 1)
        yield tag("rect", tip, x=x, y=y, width=round(pitch - 1, 1), height=height)
    for value in _ticks(start, start + step * len(counts)):
        yield _text(number(value), round(_LEFT + (value - start) / step * pitch, 1), 163, "middle")


def _ticks(low: float, high: float, at_least: float = 0) -> list[float]:
    step = max(_round_step((high - low) / 5), at_least)
    return [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step) + 1)]


def _round_step(least: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


def _text(text: str, x: float, y: float, anchor: str) -> Html:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _figure(title: str, height: int, marks: Iterator[Html]) -> Html:
    drawing = tag("svg", marks, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), drawing, class_="plot")
