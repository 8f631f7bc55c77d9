"""Which of a manifest's images the rows of a label table speak of."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medprep.errors import UsageError
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.splitting.bounds import Integers
from medprep.splitting.old.groups import Coded, Link
from medprep.tables import Table, column_key
from medprep.tables.matching import Image, Matching, match_ids

_ID_WORD = re.compile(r"(?i:(^|[\s_.-])u?id)$|[a-z](Id|ID|Uid|UID)$")
_ID_KEY = re.compile(
    r"(patient|subject|study|series|exam|case|image|img|file)(id|name|index)?|.*(path|instanceuid)"
    r"|f?name"
)
_CLASS_KEY = re.compile(r"(class|label|category)id")
_GROUP_NAME = re.compile(r"patient|subject|study|series|exam|case")
_GROUP_COLUMNS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")


class Ids(NamedTuple):
    """A column of ids. In a long table, each cell is an id, `_` and the name of a label."""

    column: int
    images: Coded
    labels: Coded | None = None

    @classmethod
    def plain(cls, table: Table, column: int) -> "Ids":
        return cls(column, Coded.of(table.column(column)).map(str.strip))

    @classmethod
    def long(cls, table: Table, column: int) -> "Ids":
        cells = cls.plain(table, column).images
        for text in cells.texts:
            image, _, label = text.rpartition("_")
            if not (image and label):
                raise UsageError(
                    f"{table.path}, line {table.lines[cells.rows_with(text)[0]]}: in a long table, "
                    f"every cell of '{table.columns[column]}' must be an id, `_` and a label."
                )
        images = cells.map(lambda text: text.rpartition("_")[0])
        return cls(column, images, cells.map(lambda text: text.rpartition("_")[2]))


@dataclass(frozen=True)
class Join:
    ids: Ids
    images: Sequence[Image]
    matching: Matching

    def unmatched(self) -> Integers:
        """The table's rows that name no image, or name one ambiguously."""
        lost = [text not in self.matching.found for text in self.ids.images.texts]
        return np.flatnonzero(np.array(lost, bool)[self.ids.images.codes])

    def find(self, name: str) -> str | None:
        """The manifest's spelling of a column's name."""
        return next((c for c in self.images[0] if column_key(c) == column_key(name)), None)

    def column(self, name: str) -> Coded:
        """A column of the manifest for each row of the table; several values as `A|B`."""
        return self.ids.images.map(lambda table_id: "|".join(self._values(table_id, name)))

    def link(self, name: str) -> Link:
        """`column` as keys: a row whose images belong to two patients binds both."""
        values = [self._values(table_id, name) for table_id in self.ids.images.texts]
        codes = self.ids.images.codes
        rows = np.repeat(np.arange(len(codes)), np.array([len(v) for v in values])[codes])
        return Link(rows, Coded.of(value for code in codes.tolist() for value in values[code]))

    def _values(self, table_id: str, name: str) -> list[str]:
        places = self.matching.found.get(table_id, ())
        return sorted({self.images[place][name] for place in places} - {""})


def is_id_name(name: str) -> bool:
    key = column_key(name)
    return bool(_ID_WORD.search(name.strip()) or _ID_KEY.fullmatch(key)) and not _CLASS_KEY.match(
        key
    )


def join_images(
    table: Table,
    images: Sequence[Image],
    candidates: Iterable[Ids],
    pseudonyms: Pseudonyms | None = None,
) -> Join | None:
    """Join by the candidate that names the most things: images before studies before patients."""
    joins = (Join(ids, images, _match(table, ids, images, pseudonyms)) for ids in candidates)
    best = max(joins, key=_detail, default=None)
    return best if best and best.matching.found else None


def id_columns(table: Table) -> list[int]:
    """The columns that are named like ids, else the first that has a name."""
    named = [index for index, name in enumerate(table.columns) if name.strip()]
    return [index for index in named if is_id_name(table.columns[index])] or named[:1]


def _detail(join: Join) -> tuple[int, int]:
    found = join.matching.found
    return len(found), -sum(map(len, found.values()))


def _match(
    table: Table, ids: Ids, images: Sequence[Image], pseudonyms: Pseudonyms | None
) -> Matching:
    if _GROUP_NAME.search(column_key(table.columns[ids.column])):
        # Patient 19 must not be taken for the slice 19.dcm, so file names are hidden at first.
        folders = [
            {name: image.get(name, "") for name in _GROUP_COLUMNS}
            | {"source": image["source"].rpartition("/")[0] + "/"}
            for image in images
        ]
        matching = match_ids(ids.images.texts, folders, many=True, pseudonyms=pseudonyms)
        if matching.found:
            return matching
    return match_ids(ids.images.texts, images, many=True, pseudonyms=pseudonyms)
