"""Which rows of a table must stay together."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from medprep.errors import UsageError
from medprep.privacy.identifiers import PATIENT_COLUMNS
from medprep.splitting.bounds import Integers
from medprep.splitting.old.groups import Coded, Link, unlinked
from medprep.splitting.old.joining import id_columns
from medprep.splitting.old.labels import is_blank
from medprep.splitting.old.sheet import Sheet
from medprep.tables import column_key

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


def evident_patient(sheet: Sheet) -> str | None:
    """What `--group` would be for the patient, if the table or its manifest makes that plain."""
    table = sheet.table
    if (index := table.find(*PATIENT_COLUMNS)) is not None:
        return table.columns[index].strip()
    for index in id_columns(table):
        cells = [cell for cell in table.column(index) if cell.strip()]
        for part, sign in _PATIENTS_IN_IDS.items():
            if cells and all(re.search(sign, cell) for cell in cells):
                return f"{table.columns[index].strip()}~{part}"
    if sheet.join and any(image.get("PatientID") for image in sheet.join.images):
        return "PatientID"
    return None


def choose_groups(sheet: Sheet, asked: Sequence[str]) -> list[str]:
    if asked:
        return list(dict.fromkeys(asked))
    if patient := evident_patient(sheet):
        log.info("No --group was given, so patients are taken from '%s'.", patient)
    return [patient] if patient else []


def link_rows(sheet: Sheet, groups: Sequence[str], report: bool = True) -> dict[str, Link]:
    """Keys that give every row a group, by a name that is the same for a table like this one."""
    links = {f"--group {column_key(g)}": group_link(sheet, g, report) for g in groups}
    links = dict(sorted(links.items()))
    if report:
        for group in groups:
            if len(blank := unlinked([links[f"--group {column_key(group)}"]], len(sheet))):
                log.warning(
                    "'%s' is unknown in %s. Blanks are not taken for one group, so a patient "
                    "among them may be in two folds.",
                    *(group, sheet.some_rows(blank)),
                )
    loose = unlinked(list(links.values()), len(sheet))
    lesser = _lesser_links(sheet, loose) if len(loose) else {}
    links |= lesser
    if report and not groups:
        _warn_independent(sheet, [name for name, link in lesser.items() if _binds(link)])
    for name, ids in (("--long", sheet.long), ("--join", sheet.join and sheet.join.ids)):
        if ids:
            links[name] = Link.of(ids.images.map(_key))
    return links | {"": _own_keys(sheet, unlinked(list(links.values()), len(sheet)))}


def group_link(sheet: Sheet, group: str, report: bool) -> Link:
    """The keys of one `--group`: a column, or `COLUMN~PATTERN`."""
    name, _, pattern = (group, "", "") if sheet.has(group) else group.partition("~")
    if sheet.join and (joined := sheet.joined_name(name)):
        rows, typed = sheet.join.link(joined)
    else:
        rows, typed = np.arange(len(sheet)), sheet.column(name, "--group")[1]
    typed = _matching_parts(sheet, typed, group, pattern) if pattern else typed
    keys = typed.map(_key)
    spellings = {text.strip() for text in typed.texts if not is_blank(text)}
    if report and (respelt := len(spellings) - len(set(keys.texts) - {""})):
        log.info(
            "In '%s', ids that differ only in case or zeros, as 007 and 7 do, are one group (%d).",
            *(group, respelt),
        )
    filled = Link.of(keys)
    return Link(rows[filled.rows], filled.keys)


def warn_of_split_patients(sheet: Sheet, groups: Sequence[str], fold: Integers) -> None:
    """For a `--group` that is finer than the patient."""
    patient = evident_patient(sheet)
    if patient is None or column_key(patient) in map(column_key, groups):
        return
    rows, (texts, codes) = group_link(sheet, patient, report=False)
    any_fold = np.zeros(len(texts), np.int64)
    any_fold[codes] = fold[rows]
    if count := len(np.unique(codes[any_fold[codes] != fold[rows]])):
        log.warning(
            "Patients in more than one fold: %d. Add --group '%s' to keep each in one.",
            *(count, patient),
        )


def _key(cell: str) -> str:
    """An id without what a spreadsheet may have changed. Binding too much never leaks."""
    if is_blank(cell):
        return ""
    text = unicodedata.normalize("NFKC", cell).strip().casefold()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _matching_parts(sheet: Sheet, column: Coded, group: str, pattern: str) -> Coded:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UsageError(f"--group {group}: not a regular expression ({error}).") from None
    parts = column.map(lambda cell: found[0] if (found := search(cell)) else "")
    if not any(parts.texts):
        raise UsageError(
            f"--group {group} matches no cell of {sheet.table.path}. "
            "Put it in single quotes, so that the shell keeps its backslashes."
        )
    return parts


def _lesser_links(sheet: Sheet, loose: Integers) -> dict[str, Link]:
    """Keys for rows that have no group. Only a UID ties them to other rows: study 1 may recur."""
    links = {}
    for name in filter(sheet.has, _LESSER_COLUMNS):
        if sheet.long and sheet.long.column == sheet.table.find(name):
            continue
        rows, keys = group_link(sheet, name, report=False)
        kept = np.isin(rows, loose)
        if name.endswith("UID"):
            kept = np.isin(keys.codes, keys.codes[kept])
        links[name] = Link(rows[kept], keys.take(np.flatnonzero(kept)))
    return links


def _binds(link: Link) -> bool:
    return len(link.keys.texts) < len(link.rows)


def _own_keys(sheet: Sheet, rows: Integers) -> Link:
    """A key apiece, made of the row's cells, so that its fold does not hang on its place."""
    names = [column_key(name) for name in sheet.table.columns]
    columns = sorted((i for i, name in enumerate(names) if name), key=names.__getitem__)
    seen: Counter[str] = Counter()
    keys = []
    for row in rows.tolist():
        cells = sheet.table.rows[row]
        text = "\0".join([cells[column].strip() for column in columns])
        seen[text] += 1
        keys.append(f"{text}\0{seen[text]}")
    return Link(rows, Coded.of(keys))


def _warn_independent(sheet: Sheet, shared: Sequence[str]) -> None:
    shared = [*shared, "an image"] if sheet.long else shared
    log.warning(
        "No patient column is evident, so rows are taken as independent%s. One patient may be in "
        "two folds: name the column with --group, or bring it in with --join MANIFEST.",
        f" unless they share {' or '.join(shared)}" if shared else "",
    )
