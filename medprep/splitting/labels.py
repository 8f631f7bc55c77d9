"""What a column of labels says, as numbers to train on and as sets of rows to balance."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medprep.splitting.bounds import Integers
from medprep.tables import NUMBER, is_blank

LabelKind = Literal["0/1", "categories", "list", "numbers", "masks"]

_MOST_CLASSES = 32
"""A column with more distinct numbers than this is balanced by quantile."""
_QUANTILES = 10
_BLANKS_AMONG_NUMBERS = frozenset(("", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "?", "."))
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_RUNS_OR_NONE = re.compile(r"[0-9]+ [0-9]+( [0-9]+ [0-9]+)*|-1|")


class Indicator(NamedTuple):
    """Rows of which each fold should get an even share."""

    name: str
    rows: Integers


@dataclass(frozen=True)
class Label:
    name: str
    kind: LabelKind
    rows: Integers
    """The rows that speak of this label: all, unless the table is long."""
    values: NDArray[np.float32]
    """One for each of `rows`. A category is its place in `classes`; a blank is NaN."""
    classes: tuple[str, ...] = ()

    def within(self, name: str, rows: Integers) -> "Label":
        """Return a label of all rows, narrowed to those that hold one label of a long table."""
        return replace(self, name=name, rows=rows, values=self.values[rows])

    def as_categories(self) -> "Label":
        """Return a label of numbers as one whose classes are those numbers."""
        if self.classes:
            return self
        numbers = np.unique(self.values[~np.isnan(self.values)])
        values = np.where(np.isnan(self.values), np.nan, np.searchsorted(numbers, self.values))
        classes = tuple(map(_written, numbers))
        return replace(self, kind="categories", values=values.astype(np.float32), classes=classes)

    def indicators(self) -> list[Indicator]:
        """Return the sets of rows to balance: the positives, each value, or each quantile."""
        known = np.sort(self.values[~np.isnan(self.values)])
        distinct = np.unique(known)
        if self.kind == "categories":
            places = pd.Series(self.values).groupby(self.values).indices
            return [
                Indicator(f"{self.name}={self.classes[int(v)]}", self.rows[places[v]])
                for v in distinct
            ]
        if self.kind != "numbers":
            sets = {"": self.values == 1}
            # Even sizes and positives leave the negatives even, unless few or among blanks.
            negatives = int(np.count_nonzero(known == 0))
            if negatives and (len(known) < len(self.values) or 4 * negatives < len(known)):
                sets["=0"] = self.values == 0
        elif len(distinct) <= _MOST_CLASSES:
            sets = {f"={_written(v)}": self.values == v for v in distinct}
        else:
            tops = np.unique(known[np.arange(1, _QUANTILES + 1) * len(known) // _QUANTILES - 1])
            bottoms = [known[0], *known[np.searchsorted(known, tops[:-1], side="right")]]
            sets = {
                f"={_written(low)}..{_written(top)}": (low <= self.values) & (self.values <= top)
                for low, top in zip(bottoms, tops, strict=True)
            }
        return [Indicator(self.name + ending, self.rows[held]) for ending, held in sets.items()]


def parse_label(name: str, cells: "pd.Series[str]") -> Iterator[Label]:
    """Yield the label in a column, or a 0/1 label for each name in a column of `A|B` lists."""
    codes, distinct = pd.factorize(cells)
    texts = [
        "" if is_blank(text) else " ".join(unicodedata.normalize("NFC", text).split())
        for text in distinct.tolist()
    ]
    rows = np.arange(len(codes))

    def label(name: str, kind: LabelKind, values: ArrayLike, classes: Iterable[str] = ()) -> Label:
        return Label(name, kind, rows, np.asarray(values, np.float32)[codes], tuple(classes))

    if (numbers := _as_numbers(texts)) is not None:
        binary = all(number in (0, 1) or np.isnan(number) for number in numbers)
        yield label(name, "0/1" if binary else "numbers", numbers)
    elif all(map(_RUNS_OR_NONE.fullmatch, texts)):
        yield label(name, "masks", [" " in text for text in texts])
    elif any("|" in text for text in texts):
        holders, items = defaultdict(list), set()
        for code, text in enumerate(texts):
            for item in map(str.strip, text.split("|")):
                holders[item.casefold()].append(code)
                items.add(item)
        for folded, spelling in _spellings(items).items():
            yield label(
                f"{name}={spelling}", "list", np.bincount(holders[folded], None, len(texts)) > 0
            )
    else:
        spellings = _spellings(texts)
        places = {folded: float(place) for place, folded in enumerate(spellings)}
        values = [places.get(text.casefold(), np.nan) for text in texts]
        yield label(name, "categories", values, spellings.values())


def as_number(text: str) -> float | None:
    """Return a number, a truth value as 0 or 1, NaN for a blank, or None for other text."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().replace("\N{MINUS SIGN}", "-")
    if NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    return np.nan if is_blank(text) or text in _BLANKS_AMONG_NUMBERS else _TRUTHS.get(text)


def _as_numbers(texts: list[str]) -> list[float] | None:
    numbers = []
    for text in texts:
        if (number := as_number(text)) is None:
            return None
        numbers.append(number)
    return numbers


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """Return one spelling for each text whatever its case, in alphabetical order."""
    by_folded = {text.casefold(): text for text in sorted(set(texts) - {""}, reverse=True)}
    return dict(sorted(by_folded.items()))


def _written(value: np.float32) -> str:
    return np.format_float_positional(value, trim="-")
