"""The windows that a user can ask for, and how they are spelled."""

import math
import re
from dataclasses import dataclass

from medprep.errors import UsageError, suggest

PRESETS = {
    "brain": (40, 80),
    "subdural": (80, 200),
    "stroke": (40, 40),
    "soft-tissue": (50, 400),
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "liver": (60, 160),
    "bone": (500, 1800),
    "pe": (100, 700),
    "cta": (300, 600),
}
"""Level and width, in Hounsfield units."""

_NUMBER = r"([+-]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)"


@dataclass(frozen=True)
class Fixed:
    level: float
    width: float

    def __str__(self) -> str:
        return f"{plain_number(self.level)}:{plain_number(self.width)}"


@dataclass(frozen=True)
class Percentiles:
    low: float
    high: float

    def __str__(self) -> str:
        return f"p{plain_number(self.low)}..p{plain_number(self.high)}"


Window = Fixed | Percentiles | str
"""The words are `auto`, `file` and `none`."""

AUTO_CT = (Fixed(500, 1800), Fixed(400, 650), Fixed(80, 300))
AUTO_PERCENTILES = Percentiles(0.5, 99.5)


def parse_window(typed: str) -> Window:
    text = typed.strip().lower()
    if text in ("auto", "file", "none"):
        return text
    if preset := PRESETS.get(text.replace("_", "-")):
        return Fixed(*preset)
    if match := re.fullmatch(rf"p{_NUMBER}\.\.p{_NUMBER}", text):
        low, high = map(float, match.groups())
        if not 0 <= low < high <= 100:
            raise UsageError(f"--window {typed}: percentiles rise from 0 to 100, as in p1..p99.")
        return Percentiles(low, high)
    if match := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", text):
        low, high = map(float, match.groups())
        return _fixed(typed, (low + high) / 2, high - low, "HIGH must be above LOW in LOW..HIGH")
    if match := re.fullmatch(rf"{_NUMBER}:{_NUMBER}", text):
        level, width = map(float, match.groups())
        return _fixed(typed, level, width, "WIDTH must be above 0 in LEVEL:WIDTH")
    advice = (
        "Write LEVEL:WIDTH (40:80), LOW..HIGH (0..80) or percentiles (p1..p99); one -w for each."
        if re.search(r"[0-9,]", text)
        else suggest(text, [*PRESETS, "auto", "file", "none"])
    )
    raise UsageError(f"--window {typed}: no such window. {advice}")


def plain_number(value: float) -> int | float:
    """The number without a needless `.0`."""
    return int(value) if value == int(value) and abs(value) < 1e15 else value


def _fixed(typed: str, level: float, width: float, rule: str) -> Fixed:
    if not (width > 0 and math.isfinite(width) and math.isfinite(level)):
        raise UsageError(f"--window {typed}: {rule}.")
    return Fixed(level, width)
