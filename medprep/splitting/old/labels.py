"""What a column of labels says, as numbers to train on and as sets of rows to balance."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from medprep.splitting.bounds import Integers
from medprep.splitting.old.groups import Coded

Kind = Literal["0/1", "categories", "list", "numbers", "masks"]

MOST_CLASSES = 32
"""A column with more distinct numbers than this is balanced by quantile."""
_QUANTILES = 10
_BLANKS = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"))
_BLANKS_AMONG_NUMBERS = frozenset(("", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "?", "."))
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_RUNS_OR_NONE = re.compile(r"[0-9]+ [0-9]+( [0-9]+ [0-9]+)*|-1|")


class Indicator(NamedTuple):
    """Rows of which each fold should get an even share."""

    name: str
    rows: Integers


@dataclass(frozen=True)
class Label:
    name: str
    kind: Kind
    rows: Integers
    """The rows that speak of this label: all, unless the table is long."""
    values: NDArray[np.float32]
    """One for each of `rows`. A category is its place in `classes`; a blank is NaN."""
    classes: tuple[str, ...] = ()

    def within(self, name: str, rows: Integers) -> "Label":
        """A label of all rows, narrowed to those that hold one label of a long table."""
        return replace(self, name=name, rows=rows, values=self.values[rows])

    def indicators(self) -> list[Indicator]:
        known = np.sort(self.values[~np.isnan(self.values)])
        distinct = np.unique(known)
        if self.kind == "categories":
            sets = {f"={self.classes[int(v)]}": self.values == v for v in distinct}
        elif self.kind != "numbers":
            sets = {"": self.values == 1}
            # Even sizes and positives leave the negatives even, unless few or among blanks.
            negatives = int(np.count_nonzero(known == 0))
            if negatives and (len(known) < len(self.values) or 4 * negatives < len(known)):
                sets["=0"] = self.values == 0
        elif len(distinct) <= MOST_CLASSES:
            sets = {f"={_written(v)}": self.values == v for v in distinct}
        else:
            tops = np.unique(known[np.arange(1, _QUANTILES + 1) * len(known) // _QUANTILES - 1])
            bottoms = [known[0], *known[np.searchsorted(known, tops[:-1], side="right")]]
            sets = {
                f"={_written(low)}..{_written(top)}": (low <= self.values) & (self.values <= top)
                for low, top in zip(bottoms, tops, strict=True)
            }
        return [Indicator(self.name + ending, self.rows[held]) for ending, held in sets.items()]


def is_blank(cell: str) -> bool:
    """Empty, or a spelling that programs give to a missing value."""
    return cell.strip().casefold() in _BLANKS


def parse_label(name: str, column: Coded) -> list[Label]:
    """The label in a column, or a 0/1 label for each name in a column of `A|B` lists."""
    texts = [
        "" if is_blank(text) else " ".join(unicodedata.normalize("NFC", text).split())
        for text in column.texts
    ]
    rows = np.arange(len(column.codes))

    def label(name: str, kind: Kind, values: Iterable[float]) -> Label:
        return Label(name, kind, rows, np.fromiter(values, np.float32)[column.codes])

    if (numbers := _as_numbers(texts)) is not None:
        binary = all(number in (0, 1) or np.isnan(number) for number in numbers)
        return [label(name, "0/1" if binary else "numbers", numbers)]
    if all(map(_RUNS_OR_NONE.fullmatch, texts)):
        return [label(name, "masks", (" " in text for text in texts))]
    if any("|" in text for text in texts):
        lists = [[item.strip() for item in text.split("|")] for text in texts]
        held = [{item.casefold() for item in items} for items in lists]
        return [
            label(f"{name}={spelling}", "list", (key in items for items in held))
            for key, spelling in _spellings(item for items in lists for item in items).items()
        ]
    spellings = _spellings(texts)
    places = {key: float(place) for place, key in enumerate(spellings)}
    categories = label(name, "categories", (places.get(t.casefold(), np.nan) for t in texts))
    return [replace(categories, classes=tuple(spellings.values()))]


def as_number(text: str) -> float | None:
    """A number with a decimal point or comma, true or false, or NaN for a blank. Else None."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    return np.nan if text in _BLANKS or text in _BLANKS_AMONG_NUMBERS else _TRUTHS.get(text)


def _as_numbers(texts: list[str]) -> list[float] | None:
    numbers = []
    for text in texts:
        if (number := as_number(text)) is None:
            return None
        numbers.append(number)
    return numbers


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """One spelling for each text whatever its case, in alphabetical order."""
    by_key = {text.casefold(): text for text in sorted(set(texts) - {""}, reverse=True)}
    return dict(sorted(by_key.items()))


def _written(value: np.float32) -> str:
    return np.format_float_positional(value, trim="-")
