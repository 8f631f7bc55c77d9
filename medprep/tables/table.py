"""A table in memory, with every cell as the text that was typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from medprep.errors import UsageError

JOINT = "\0"
"""Joins the cells of a stored row. No text file holds it."""


class Rows(Sequence[list[str]]):
    """Each row is kept as one string, in a fraction of the memory of a string a cell."""

    def __init__(self, joined: list[str]) -> None:
        self.joined = joined

    def __len__(self) -> int:
        return len(self.joined)

    def __iter__(self) -> Iterator[list[str]]:
        return (row.split(JOINT) for row in self.joined)

    @overload
    def __getitem__(self, index: int) -> list[str]: ...
    @overload
    def __getitem__(self, index: slice) -> "Rows": ...
    def __getitem__(self, index: int | slice) -> "list[str] | Rows":
        if isinstance(index, slice):
            return Rows(self.joined[index])
        return self.joined[index].split(JOINT)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    """As typed. A table without a header row has `column1`, `column2` and so on."""
    rows: Rows
    """Each has a cell for every column. Blank rows are left out."""
    lines: Sequence[int]
    """The line of the file on which each row starts, from 1."""
    has_header: bool

    def find(self, *names: str) -> int | None:
        """The column with the first of these names, ignoring case, spaces and underscores."""
        keys = [column_key(column) for column in self.columns]
        for name in names:
            found = [index for index, key in enumerate(keys) if key == column_key(name)]
            exact = [index for index in found if self.columns[index].strip() == name.strip()]
            if len(exact or found) > 1:
                raise UsageError(f"{self.path} has several columns named '{name}'. Keep one.")
            if found:
                return (exact or found)[0]
        return None

    def require(self, name: str, flag: str) -> int:
        """The column that the user named with `flag`."""
        index = self.find(name)
        if index is None:
            raise UsageError(f"{flag} {name}: {self.path} has no such column. {self.listing()}")
        return index

    def column(self, index: int) -> list[str]:
        return [row.split(JOINT, index + 1)[index] for row in self.rows.joined]

    def listing(self) -> str:
        """A sentence for error messages."""
        names = ", ".join(f"'{name.strip()[:40]}'" for name in self.columns[:60])
        more = ", ..." if len(self.columns) > 60 else ""
        lead = "Its columns are" if self.has_header else "It has no header row, so its columns are"
        return f"{lead}: {names}{more}."


def column_key(name: str) -> str:
    """What is left of a column's name to compare."""
    return re.sub(r"[\s_\-\ufeff\u200b]", "", name).casefold()
