"""Distributions, laid out as the bars, rules and labels of a small SVG."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from medprep.imaging.frame import Array
from medprep.summary import counted

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 322, 10, 146
_MOST_BINS, _MOST_BARS, _BAR_PITCH = 40, 7, 23


class Bar(NamedTuple):
    tip: str
    x: float
    y: float
    width: float
    height: float


class AxisLabel(NamedTuple):
    text: str
    x: float
    y: float
    anchor: str


@dataclass
class Plot:
    """One without bars is left off the page."""

    title: str
    height: int = 170
    bars: list[Bar] = field(default_factory=list)
    labels: list[AxisLabel] = field(default_factory=list)
    rules: list[tuple[float, float, float]] = field(default_factory=list)  # left, right and y


def histogram(title: str, values: Array, noun: str) -> Plot:
    """Return a histogram of the finite values, or a bar for each if there are only a few."""
    values = values[np.isfinite(values)]
    distinct = np.unique(values)
    if len(distinct) <= _MOST_BARS:
        return bar_chart(title, Counter(map(number, np.sort(values).tolist())), noun)
    step = _round_step((distinct[-1] - distinct[0]) / _MOST_BINS)
    if values.dtype.kind in "iu":
        step = math.ceil(step)
    bins = np.floor(values / step + 1e-9)
    start, counts = bins.min() * step, np.bincount((bins - bins.min()).astype(np.intp))
    plot, tallest, pitch = Plot(title), int(counts.max()), (_RIGHT - _LEFT) / len(counts)
    for count in _ticks(0, tallest, at_least=1):
        y = round(_BOTTOM - (_BOTTOM - _TOP) * count / tallest, 1)
        plot.rules.append((_LEFT, _RIGHT, y))
        plot.labels.append(AxisLabel(number(count), _LEFT - 6, y + 4, "end"))
    for index in np.flatnonzero(counts):
        low, count = start + index * step, int(counts[index])
        tip = f"{number(low)} to {number(low + step)}: {counted(count, noun)}"
        height = max(1.5, round((_BOTTOM - _TOP) * count / tallest, 1))  # a lone outlier shows
        x, y = round(_LEFT + index * pitch, 1), round(_BOTTOM - height, 1)
        plot.bars.append(Bar(tip, x, y, round(pitch - 1, 1), height))
    for value in _ticks(start, start + step * len(counts)):
        x = round(_LEFT + (value - start) / step * pitch, 1)
        plot.labels.append(AxisLabel(number(value), x, 163, "middle"))
    return plot


def bar_chart(title: str, counts: Counter[str], noun: str) -> Plot:
    """Return a bar for each of the commonest categories, and one for the rest."""
    shown = counts.most_common()
    if len(shown) > _MOST_BARS:
        rest = shown[_MOST_BARS - 1 :]
        shown[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(count for _, count in rest))]
    longest = max((count for _, count in shown), default=0)
    plot = Plot(title, height=len(shown) * _BAR_PITCH + 4)
    for index, (name, count) in enumerate(shown):
        y, length = index * _BAR_PITCH + 4, max(1, round(115 * count / longest))
        plot.bars.append(Bar(f"{name}: {counted(count, noun)}", 108, y, length, 16))
        plot.labels.append(
            AxisLabel(name if len(name) < 17 else f"{name[:15]}…", 100, y + 12, "end")
        )
        plot.labels.append(AxisLabel(counted(count, noun), 114 + length, y + 12, "start"))
    return plot


def number(value: float) -> str:
    """Return about four significant digits, with no exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _ticks(low: float, high: float, at_least: float = 0) -> list[float]:
    step = max(_round_step((high - low) / 5), at_least)
    return [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step) + 1)]


def _round_step(least: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)
