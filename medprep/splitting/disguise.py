"""A label table with the pseudonyms of a pseudonymised manifest in place of its ids."""

import logging
import re
from collections.abc import Callable, Collection

from medprep.privacy.identifiers import SHORT_NUMBER, UID, disguiser, is_identifying
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.splitting.groups import Coded
from medprep.splitting.joining import Ids, Join, is_id_name
from medprep.splitting.labels import is_blank
from medprep.splitting.sheet import Sheet
from medprep.tables import Table
from medprep.tables.manifest import IDENTITY_COLUMNS
from medprep.tables.matching import without_extension

log = logging.getLogger(__name__)


Original = tuple[str, str, str]
"""A column's name, a pseudonym and what it stands for."""


def disguise(
    sheet: Sheet,
    join: Join,
    pseudonyms: Pseudonyms,
    groups: Collection[str],
    labels: Collection[str],
) -> tuple[Table, list[Original]]:
    """Replace each column that groups rows, is named like an id, or holds the manifest's ids."""
    table = sheet.table
    grouped = {table.find(group, group.partition("~")[0]) for group in groups}
    labelled = {table.find(label) for label in labels}
    known = _pseudonyms_in(join)
    originals: list[Original] = []
    columns, replaced, copied = [], [], []
    for index, name in enumerate(table.columns):
        ids = next((ids for ids in (sheet.long, join.ids) if ids and ids.column == index), None)
        is_id = ids is not None or index in grouped
        ids = ids or Ids.plain(table, index)
        if not is_id and index not in labelled:
            is_named_so = is_id_name(name) or is_identifying(name)
            is_id = is_named_so or _holds_ids(ids.images, pseudonyms, known)
        if not is_id:
            copied += [] if index in labelled else [name]
            columns.append(table.column(index))
            continue
        replaced.append(name)
        hide = _as_joined(join) if index == join.ids.column else disguiser(name, pseudonyms)
        hidden = {text: text if is_blank(text) else hide(text) for text in ids.images.texts}
        originals += [(name, new, old) for old, new in hidden.items() if new != old]
        cells = ids.images.map(hidden.__getitem__).cells()
        if ids.labels:
            cells = list(map("_".join, zip(cells, ids.labels.cells(), strict=True)))
        columns.append(cells)
    log.info("Wrote pseudonyms in: %s.", ", ".join(replaced))
    if copied:
        log.warning("Copied as typed, so look for names and dates in: %s.", ", ".join(copied))
    return table.with_columns(dict(enumerate(columns))), originals


def _as_joined(join: Join) -> Callable[[str], str]:
    """Ids that find the same images without the key."""
    way = join.matching.way

    def hide(table_id: str) -> str:
        if places := join.matching.found.get(table_id):
            image = join.images[places[0]]
            if way in IDENTITY_COLUMNS:
                return image[way]
            if way == "folder and file stem":
                return image["source"]
            if way == "file name and frame":
                return f"{image['source']}.{int(image['frame']):04}"
        return join.matching.public(table_id)

    return hide


def _pseudonyms_in(join: Join) -> set[str]:
    known = {image.get(name, "") for image in join.images for name in IDENTITY_COLUMNS}
    for image in join.images:
        known.update(without_extension(image["source"]).split("/"))
    return known - {""}


def _holds_ids(column: Coded, pseudonyms: Pseudonyms, known: set[str]) -> bool:
    """Whether any cell is a UID, or has a word that the manifest has the pseudonym of."""
    words = set(column.texts)
    words.update(word for text in column.texts for word in re.split(r"[\s/\\,;|]+", text))
    return any(
        UID.fullmatch(word) or pseudonyms.id(word) in known or pseudonyms.uid(word) in known
        for word in map(without_extension, words)
        if len(word) > 1 and not SHORT_NUMBER.fullmatch(word)
    )
