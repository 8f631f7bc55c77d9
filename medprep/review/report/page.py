"""What the report's page is made of, and the call that renders it through its templates."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import jinja2
from msgspec import json

from medprep.review.drawing.tile import Colour

_TEMPLATES = Path(__file__).with_name("templates")
_MOST_BYTES = 9_000_000
_FIRST_ROWS = 10  # written as HTML, so that they show without scripts; the rest are JSON
_NUMBER = re.compile(r"(-?[0-9][0-9,]*(\.[0-9]+)?(e[-+]?[0-9]+)?%?)?")

Cells = Sequence[str]


class ShownRows(NamedTuple):
    """As much of a table as the page has room for."""

    first: list[Cells]
    rest_as_json: str
    length: int
    are_numbers: list[bool]  # for each column


@dataclass(frozen=True)
class PageTable:
    """Rows are made only as far as they fit the page. A first column of `File` can be excluded."""

    columns: Sequence[str]
    length: int
    row: Callable[[int], Cells]

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Cells]) -> "PageTable":
        listed = list(rows)
        return cls(columns, len(listed), listed.__getitem__)

    def fit(self, room: int = 100_000) -> ShownRows:
        """Return the first rows, and as many more as fit in `room` bytes."""
        rows = map(self.row, range(self.length))
        first, rest = list(islice(rows, _FIRST_ROWS)), []
        for row in rows:
            encoded = json.encode(row).replace(b"<", rb"\u003c")  # so that no cell ends the script
            if (room := room - len(encoded) - 1) < 0:
                break
            rest.append(encoded)
        columns = range(len(self.columns))
        are_numbers = [all(_NUMBER.fullmatch(row[column]) for row in first) for column in columns]
        return ShownRows(first, f"[{b','.join(rest).decode()}]", len(first + rest), are_numbers)


class Gallery(NamedTuple):
    pictures: Sequence[tuple[str, bytes]]  # a name and a JPEG each
    legend: Mapping[str, Colour]


class Panel(NamedTuple):
    """A titled box. In `text`, as in all of medprep's own sentences, backticks mark code."""

    title: str
    text: str = ""
    table: PageTable | None = None
    gallery: Gallery | None = None
    listing: str = ""


def render_page(tables: Sequence[PageTable], **content: object) -> bytes:
    """Return the page, with the concerns' `tables` cut so that all of it stays under 10 MB."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "sha256": lambda text: sha256(text.encode()).digest(),
        "thousands": "{:,}".format,
    }
    content["style"] = (_TEMPLATES / "report.css").read_text("utf-8")
    content["script"] = (_TEMPLATES / "report.js").read_text("utf-8")
    template = environment.get_template("report.html")
    bare = template.render(content, shown=share_room(tables, 0)).encode()
    return template.render(content, shown=share_room(tables, _MOST_BYTES - len(bare))).encode()


def share_room(tables: Sequence[PageTable], room: int) -> list[ShownRows]:
    """Return each table's rows: short tables whole, and long ones sharing the bytes left."""
    shown = {}
    for done, index in enumerate(sorted(range(len(tables)), key=lambda n: tables[n].length)):
        shown[index] = tables[index].fit(room // (len(tables) - done))
        room -= len(shown[index].rest_as_json.encode())
    return [shown[index] for index in range(len(tables))]
