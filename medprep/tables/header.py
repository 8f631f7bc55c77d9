"""Tells a title, a header row and data apart."""

import re

from medprep.tables.table import column_key

_MOST_TITLE_ROWS = 20
_ID_NAMES = {"id", "image", "imageid", "name", "file", "filename", "path", "patientid"}
_VALUE = re.compile(
    r"""[-+\[(]?\.?\d[-+\d\s.,:/e\])]*   # numbers, dates, UIDs, runs
      | na|n/a|nan|null|true|false
      | .*\.(dcm|png|jpe?g|tiff?|npy|nii|gz)(_\w+)?
      | (?=(?:\D*\d){3})\S+              # ids: one word with three digits or more
    """,
    re.VERBOSE | re.IGNORECASE,
)


def find_header(rows: list[list[str]]) -> tuple[int, bool]:
    """Return how many of a table's first rows are a title, and whether the next one is a header."""
    width = max(map(len, rows))
    cut = [[cell.strip()[:100] for cell in row] + [""] * (width - len(row)) for row in rows]
    filled = [sum(map(bool, row)) for row in cut]
    for start, row in enumerate(cut[:_MOST_TITLE_ROWS]):
        is_sparse = filled[start] * 2 <= max(filled) and not _follows_index(row)
        if not is_sparse and not row[0].startswith("# "):
            if _is_header(row, cut[start + 1 :]):
                return start, True
            break
    # With no header, a short row may be data with blank cells. Only a lone phrase is a title.
    titles = 0
    while max(filled) > 1 and filled[titles] == 1 and " " in cut[titles][0]:
        titles += 1
    return titles, _is_header(cut[titles], cut[titles + 1 :]) and filled[titles] > 1


def _follows_index(row: list[str]) -> bool:
    """pandas leaves the name of its index column blank."""
    return not row[0] and all(row[1:])


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    has_value = False
    for index, cell in enumerate(row):
        if column_key(cell) in _ID_NAMES:
            return True
        column = [other[index] for other in below if other[index] and other != row]
        if _VALUE.fullmatch(cell) or cell in column or _is_numbered_like(cell, column):
            has_value = True
        elif cell and column and all(map(_VALUE.fullmatch, column)):
            return True  # a word above values
    return not has_value


def _is_numbered_like(cell: str, column: list[str]) -> bool:
    """`img1` above `img2`."""
    shape = re.sub(r"\d+", "0", cell)
    return "0" in shape and any(re.sub(r"\d+", "0", other) == shape for other in column)
