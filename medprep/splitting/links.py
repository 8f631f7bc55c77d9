"""Which rows of a table must stay together."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from medprep.errors import UsageError
from medprep.privacy.identifiers import PATIENT_COLUMNS, is_id_name
from medprep.splitting.bounds import Integers
from medprep.splitting.groups import Link, unlinked
from medprep.splitting.label_table import LabelTable, some_rows
from medprep.tables import Table, column_key, is_blank

log = logging.getLogger(__name__)

# Below the patient, and the next best thing to keep together.
_LESSER_COLUMNS = (
    *("case_id", "StudyInstanceUID", "study_id", "study", "exam_id", "SeriesInstanceUID"),
    *("series_id", "SOPInstanceUID", "image_id", "image_name", "Image Index", "image", "id"),
    *("file", "filename", "path"),
)
_PATIENTS_IN_IDS = {r"case\d+": r"case\d+_day\d+", r"patient\d+": r"patient\d+[/\\]study\d+"}
"""UW-Madison's and CheXpert's: the patient's part of an id, and how to know such an id."""
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)([.,]0)?")
_SEPARATOR = "\x01"  # sorts before any text


def _evident_patient(data: LabelTable) -> str | None:
    """Return what `--group` would be for the patient, if the table or its manifest shows that."""
    table = data.table
    if (index := table.find(*PATIENT_COLUMNS)) is not None:
        return table.columns[index].strip()
    named = [index for index, name in enumerate(table.columns) if name.strip()]
    for index in [index for index in named if is_id_name(table.columns[index])] or named[:1]:
        cells = [cell for cell in table.column(index) if cell.strip()]
        for part, sign in _PATIENTS_IN_IDS.items():
            if cells and all(re.search(sign, cell) for cell in cells):
                return f"{table.columns[index].strip()}~{part}"
    return "PatientID" if data.join and any(data.join.manifest.column("PatientID")) else None


def choose_groups(data: LabelTable, given: Sequence[str]) -> list[str]:
    """Return the `--group` values that were given, or else the evident patient."""
    if given:
        return list(dict.fromkeys(given))
    if patient := _evident_patient(data):
        log.info("No --group was given, so patients are taken from '%s'.", patient)
    return [patient] if patient else []


def link_rows(data: LabelTable, groups: Sequence[str]) -> dict[str, Link]:
    """Return the keys that give every row a group, named so that two tables' can be merged."""
    links = {_link_name(g): _keys(_group_cells(data, g)) for g in sorted(groups, key=column_key)}
    if len(loose := unlinked(links.values(), len(data))):
        links |= _lesser_links(data, loose)
    if data.long:
        links["--long"] = _keys(pd.Series(data.long.images, dtype=object))
    if data.join:
        links["--join"] = _keys(pd.Series(data.join.ids, dtype=object))
    return links | {"": _own_keys(data.table, unlinked(links.values(), len(data)))}


def warn_of_weak_groups(data: LabelTable, groups: Sequence[str], links: dict[str, Link]) -> None:
    """Log where `link_rows` merged two spellings of an id, or had no id to go by."""
    for group in groups:
        link = links[_link_name(group)]
        spellings = {t.strip() for t in _group_cells(data, group).unique() if not is_blank(t)}
        if respelt := len(spellings) - link.nunique():
            log.info(
                "In '%s', ids that differ only in case or zeros, as 007 and 7 do, are one group "
                "(%d).",
                *(group, respelt),
            )
        if len(blank := unlinked([link], len(data))):
            log.warning(
                "'%s' is unknown in %s. Blanks are not taken for one group, so a patient "
                "among them may be in two folds.",
                *(group, some_rows(data.table, blank)),
            )
    if not groups:
        shared = [name for name in _LESSER_COLUMNS if name in links and not links[name].is_unique]
        shared += ["an image"] if data.long else []
        log.warning(
            "No patient column is evident, so rows are taken as independent%s. One patient may be "
            "in two folds: name the column with --group, or bring it in with --join MANIFEST.",
            f" unless they share {' or '.join(shared)}" if shared else "",
        )


def warn_of_split_patients(data: LabelTable, groups: Sequence[str], fold: Integers) -> None:
    """Say if a `--group` that is finer than the patient has put one in two folds."""
    patient = _evident_patient(data)
    if patient is None or column_key(patient) in map(column_key, groups):
        return
    keys = _keys(_group_cells(data, patient))
    if count := (pd.Series(fold[keys.index]).groupby(keys.to_numpy()).nunique() > 1).sum():
        log.warning(
            "Patients in more than one fold: %d. Add --group '%s' to keep each in one.",
            *(count, patient),
        )


def _link_name(group: str) -> str:
    return f"--group {column_key(group)}"


def _group_cells(data: LabelTable, group: str) -> Link:
    """Return the cells that one `--group` means: a column's, or for `COLUMN~PATTERN` parts."""
    name, _, pattern = (group, "", "") if data.has(group) else group.partition("~")
    cells = data.values(name, "--group")
    if not pattern:
        return cells
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UsageError(f"--group {group}: not a regular expression ({error}).") from None
    parts = _map_distinct(cells, lambda cell: found[0] if (found := search(cell)) else "")
    if not any(parts):
        raise UsageError(
            f"--group {group} matches no cell of {data.table.path}. "
            "Put it in single quotes, so that the shell keeps its backslashes."
        )
    return parts


def _keys(cells: "pd.Series[str]") -> Link:
    """Return ids without what a spreadsheet may have changed. Binding too much never leaks."""

    def key(cell: str) -> str:
        text = "" if is_blank(cell) else unicodedata.normalize("NFKC", cell).strip().casefold()
        return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text

    keys = _map_distinct(cells, key)
    return keys[keys != ""]


def _lesser_links(data: LabelTable, loose: Integers) -> dict[str, Link]:
    """Return keys for rows without a group. Only a UID ties them to others: study 1 may recur."""
    links = {}
    for name in filter(data.has, _LESSER_COLUMNS):
        if not (data.long and data.long.column == data.table.find(name)):
            keys = _keys(data.values(name, "--group"))
            own = keys[keys.index.isin(loose)]
            links[name] = keys[keys.isin(own)] if name.endswith("UID") else own
    return links


def _own_keys(table: Table, rows: Integers) -> Link:
    """Return a key for each row, made of its cells, so that row order does not affect its fold."""
    names = [column_key(name) for name in table.columns]
    columns = sorted((index for index, name in enumerate(names) if name), key=names.__getitem__)
    texts = [_SEPARATOR.join(map(str.strip, row)) for row in table.take(rows).iter_rows(columns)]
    keys = pd.Series(texts, rows, object)
    repeat = keys.groupby(np.array(texts, object), sort=False).cumcount() + 1
    return keys + _SEPARATOR + repeat.astype(str).astype(object)


def _map_distinct(cells: "pd.Series[str]", change: Callable[[str], str]) -> "pd.Series[str]":
    """Return the changed cells, having called `change` once for each distinct one."""
    codes, texts = pd.factorize(cells)
    changed = np.array([change(text) for text in texts.tolist()], object)
    return pd.Series(changed[codes], cells.index, object)
