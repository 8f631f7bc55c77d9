"""The labels that a table's columns hold."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from medprep.errors import UsageError
from medprep.splitting.old.groups import Coded
from medprep.splitting.old.joining import is_id_name
from medprep.splitting.old.labels import Indicator, Kind, Label, as_number, parse_label
from medprep.splitting.old.sheet import Sheet
from medprep.tables import Table
from medprep.tables.manifest import HEADER_COLUMNS, OUTCOME_COLUMNS, OUTPUT_COLUMNS, PLACE_COLUMNS

log = logging.getLogger(__name__)

_MOST_CATEGORIES = 1000
_FEW_VALUES = 16
_SAMPLE_ROWS = 5000
_CLASS_COLUMNS = ("class", "class_id", "class_name", "organ")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_READINGS: dict[Kind, str] = {
    "categories": "categories",
    "list": "A|B lists",
    "masks": "masks that are empty or not",
    "numbers": "numbers, balanced by value or, if there are many, by quantile",
}


def read_indicators(sheet: Sheet, names: Sequence[str]) -> list[Indicator]:
    """What to balance, for the columns that `--label` names."""
    indicators, by_kind = [], defaultdict(list)
    for name in names:
        labels = read_labels(sheet, name)
        found = [indicator for label in labels for indicator in label.indicators()]
        if not found:
            raise UsageError(f"--label {name} is blank in every row of {sheet.table.path}.")
        if sheet.long and len(names) > 1:
            found = [Indicator(f"{name}: {each.name}", each.rows) for each in found]
        indicators += found
        by_kind[labels[0].kind].append(name)
    for kind, reading in _READINGS.items():
        if columns := by_kind[kind]:
            more = f" and {len(columns) - 3} more" if len(columns) > 3 else ""
            log.info("Read %s%s as %s.", ", ".join(map(repr, columns[:3])), more, reading)
    return indicators


def default_labels(sheet: Sheet) -> list[str]:
    """Without `--label`: the one other column of a long table, else nothing but a hint."""
    if sheet.long and len(sheet.table.columns) == 2:
        name = sheet.table.columns[1 - sheet.long.column]
        log.info("No --label was given, so the labels are taken from '%s'.", name)
        return [name]
    if _is_manifest(sheet.table) and len(sheet.column("status", "--label")[1].texts) > 1:
        # Else the rows of skipped files would make up for a fold's lack of images.
        log.info("No --label was given, so the manifest's 'status' is balanced.")
        return ["status"]
    likely = ", ".join(likely_labels(sheet.table))
    hint = f" These columns look like labels: {likely}." if likely else ""
    log.warning("No --label was given, so only the sizes of the folds are balanced.%s", hint)
    return []


def read_labels(sheet: Sheet, name: str, flag: str = "--label") -> list[Label]:
    """The labels in one column: one, unless it holds lists or the table is long."""
    name, column = sheet.column(name, flag)
    _check_numbers(sheet, name, column)
    labels = parse_label(name, column)
    if any(len(label.classes) > _MOST_CATEGORIES for label in labels):
        raise UsageError(
            f"{flag} {name}: that column of {sheet.table.path} has {len(column.texts):,} different "
            "texts, as ids have. Name a column of 0/1, categories, numbers or A|B lists."
        )
    parts = _parts(sheet, name, labels)
    if parts is None:
        return labels
    return [
        label.within(part + label.name.removeprefix(name), parts.rows_with(part))
        for part in sorted(parts.texts)
        for label in labels
    ]


def likely_labels(table: Table, besides: Sequence[str] = ()) -> list[str]:
    """The columns that look like labels: a few distinct values, or lists, or masks."""
    sample = list(table.rows[:: 1 + len(table.rows) // _SAMPLE_ROWS])
    if _is_manifest(table):
        besides = (*besides, *OUTCOME_COLUMNS, *OUTPUT_COLUMNS, *HEADER_COLUMNS, *PLACE_COLUMNS)
    likely = []
    for index, name in enumerate(map(str.strip, table.columns)):
        if not name or is_id_name(name) or name in (*besides, "fold"):
            continue
        column = Coded.of(row[index] for row in sample)
        kinds = {label.kind for label in parse_label(name, column)}
        is_few = len(column.texts) <= min(_FEW_VALUES, len(sample) // 2)
        if len(column.texts) > 1 and (is_few or kinds & {"0/1", "list", "masks"}):
            likely.append(name)
    return likely


def _is_manifest(table: Table) -> bool:
    return {*OUTCOME_COLUMNS, "stack"} <= set(table.columns)


def _parts(sheet: Sheet, name: str, labels: Sequence[Label]) -> Coded | None:
    """Which label each row gives, where one column holds several in turn."""
    if sheet.long and not sheet.joined_name(name):
        return sheet.long.labels
    has_masks = any(label.kind == "masks" for label in labels)
    if has_masks and (index := sheet.table.find(*_CLASS_COLUMNS)) is not None:
        log.info("Took '%s' for the class of each mask in '%s'.", sheet.table.columns[index], name)
        return Coded.of(sheet.table.column(index)).map(str.strip)
    return None


def _check_numbers(sheet: Sheet, name: str, column: Coded) -> None:
    """One slip would turn a column of numbers into categories, and 1,234 can be read two ways."""
    texts = [text for text in column.texts if as_number(text) is None]
    if not texts:
        commas = [text for text in column.texts if "," in text]
        if commas and all(_THOUSANDS.fullmatch(text.strip()) for text in commas):
            raise UsageError(
                f"{sheet.table.path}, line {sheet.table.lines[column.rows_with(commas[0])[0]]}: "
                f"the comma of {commas[0]} in '{name}' may mark decimals or thousands. "
                "Save the table with decimal points and no thousands separator."
            )
    elif len(texts) <= _FEW_VALUES and not any(" " in t.strip() or "|" in t for t in texts):
        strays = np.concatenate([column.rows_with(text) for text in texts])
        numbered = [any(map(str.isdigit, text)) for text in column.texts]
        if 10 * len(strays) < np.count_nonzero(np.array(numbered)[column.codes]):
            log.warning(
                "'%s' holds numbers but for %s, such as '%s', so it is read as categories.",
                *(name, sheet.some_rows(strays), texts[0]),
            )
