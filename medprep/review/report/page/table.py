"""Tables that sort, filter and feed the exclude list, within a limit on the page's size."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec import json

from medprep.review.report.page.markup import Html, tag

_FIRST_ROWS = 10  # written as HTML, so that they show without scripts; the rest are JSON
_NUMBER = re.compile(r"(-?[0-9][0-9,]*(\.[0-9]+)?(e[-+]?[0-9]+)?%?)?")

Cells = Sequence[str]


@dataclass(frozen=True)
class Table:
    """Rows are made only as far as they fit the page. A first column of `File` can be excluded."""

    columns: Sequence[str]
    length: int
    row: Callable[[int], Cells]

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Cells]) -> "Table":
        listed = list(rows)
        return cls(columns, len(listed), listed.__getitem__)


def render_tables(tables: Sequence[Table], budget: int) -> list[Html]:
    """Short tables come whole, and long ones share the bytes that are left."""
    rendered = {}
    by_length = sorted(range(len(tables)), key=lambda place: tables[place].length)
    for done, place in enumerate(by_length):
        rendered[place] = render_table(tables[place], budget // (len(tables) - done))
        budget -= len(rendered[place].encode())
    return [rendered[place] for place in range(len(tables))]


def render_table(table: Table, budget: int = 100_000) -> Html:
    rows = map(table.row, range(table.length))
    first = list(islice(rows, _FIRST_ROWS))
    rest = []
    for row in rows:
        encoded = json.encode(row).replace(b"<", rb"\u003c")  # so that no cell ends the script
        if (budget := budget - len(encoded) - 1) < 0:
            break
        rest.append(encoded)
    kinds = [
        "number" if all(_NUMBER.fullmatch(row[place]) for row in first) else None
        for place in range(len(table.columns))
    ]
    head = tag("thead", _line("th", table.columns, kinds))
    body = tag("tbody", (_line("td", row, kinds) for row in first))
    held = len(first) + len(rest)
    cut = f"This page holds the first {held:,} of these {table.length:,} rows, to stay small."
    return tag(
        "div",
        tag("p", cut, class_="cut") if held < table.length else "",
        tag("div", tag("table", head, body), class_="scroll"),
        tag("script", Html(f"[{b','.join(rest).decode()}]"), type="application/json"),
        class_="table",
        data_files=table.columns[0] == "File",
    )


def _line(cell: str, texts: Cells, kinds: Sequence[str | None]) -> Html:
    return tag("tr", (tag(cell, t, class_=kind) for t, kind in zip(texts, kinds, strict=True)))
