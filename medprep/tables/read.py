"""From a file of any kind to a `Table`."""

import csv
import logging
import os
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from medprep.errors import UsageError
from medprep.tables import sheets, text
from medprep.tables.header import find_header
from medprep.tables.table import JOINT, Rows, Table
from medprep.tables.text import Record

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 200
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile, csv.Error)


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read a table, finding its kind, encoding, separator and header. Each guess is logged."""
    path = Path(path)
    try:
        if records := sheets.read_records(path):
            return _assemble(path, records)
        return _read_text(path)
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"Cannot read the table {path}: {cause}. Give a whole CSV, .xlsx or .parquet file."
        ) from error


def _read_text(path: Path) -> Table:
    encoding = text.find_encoding(path)
    with text.open_lines(path, encoding) as lines:
        return _assemble(path, text.split_records(path, lines))


def _assemble(path: Path, records: Iterator[Record]) -> Table:
    records = (record for record in records if any(map(str.strip, record[1])))
    sample = list(islice(records, _SAMPLE_ROWS))
    if not sample:
        raise UsageError(f"The table {path} is empty. Give one with a row for each image.")
    start, has_header = find_header([cells for _, cells in sample])
    if start:
        log.info("%s: took the lines above line %d for a title.", path, sample[start][0])
    header = sample[start][1] if has_header else None
    body = sample[start + has_header :]
    if header is None:
        log.info("%s: line %d looks like data, so there is no header row.", path, body[0][0])
        columns = [f"column{n + 1}" for n in range(max(len(cells) for _, cells in body))]
    else:
        columns = list(header)

    width, joined, lines = len(columns), list[str](), array("q")
    for line, cells in chain(body, records):
        if cells == header:
            log.info("%s: left out line %d, which repeats the header.", path, line)
            continue
        if len(cells) != width:
            if any(map(str.strip, cells[width:])):
                raise UsageError(
                    f"{path}, line {line}: {len(cells)} cells for {width} columns. "
                    "Put quotes around a cell that holds the separator, or name every column."
                )
            cells = (cells + [""] * width)[:width]
        joined.append(JOINT.join(cells))
        lines.append(line)

    if joined and joined[-1].partition(JOINT)[0].strip(" :").lower() in ("total", "sum"):
        log.warning("%s: line %d looks like a total, and is read as data.", path, lines[-1])
    # Spreadsheets save the empty columns to the right of the data.
    while len(columns) > 1 and not columns[-1].strip() and all(r[-1] == JOINT for r in joined):
        columns.pop()
        joined = [row[:-1] for row in joined]
    return Table(path, columns, Rows(joined), lines, has_header)
