"""Choices that need headers first: `--limit`, a sample, and each source's box from a table."""

import logging
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeVar

from medprep.conversion.session import Boxes, Session
from medprep.errors import UsageError
from medprep.imaging.placement import Box, union
from medprep.imaging.stacks import group_by, series_name
from medprep.records import Image
from medprep.sources.tree import Source
from medprep.tables.box_table import BoxTable
from medprep.tables.manifest import IDENTITY_COLUMNS
from medprep.tables.matching import match_ids

log = logging.getLogger(__name__)

T = TypeVar("T")
_MOST_SAMPLED_SERIES = 6


def image_of(session: Session, name: str) -> Image | None:
    """The header of a source that is an image, and is selected."""
    record = session.state.get(name)
    return record.image if record and record.reason != "excluded" else None


def first_images(session: Session, sources: Iterable[Source], limit: int) -> list[Source]:
    """The sources up to the `limit`th image, having read few headers beyond it."""
    taken: list[Source] = []
    rest, found = iter(sources), 0
    while found < limit and (batch := list(islice(rest, max(limit - found, len(taken) // 4)))):
        session.read_headers(batch)
        for source in batch:
            if found < limit:
                taken.append(source)
                found += image_of(session, source.name) is not None
            else:
                _beyond_limit(session, source)
    for source in rest:
        _beyond_limit(session, source)
    return taken


def _beyond_limit(session: Session, source: Source) -> None:
    session.settle(source, "skipped", "excluded", "it is beyond --limit")


def spread_sample(session: Session, sources: list[Source], count: int) -> list[Source]:
    """About `count` images from all over the tree; whole series if the recipe needs stacks."""
    whole = session.request.recipe.needs_stacks
    step = count * 4
    while True:
        candidates = sources if whole else evenly(sources, step)
        session.read_headers(candidates)
        images = [(s, image) for s in candidates if (image := image_of(session, s.name))]
        if len(images) >= count or len(candidates) == len(sources):
            break
        step *= 8
    if not whole:
        return [source for source, _ in evenly(images, count)] or candidates
    series = group_by(images, lambda pair: series_name(pair[0].name, pair[1]))
    wanted = max(min(count, _MOST_SAMPLED_SERIES), count * len(series) // max(len(images), 1))
    return [source for one in evenly(series, wanted) for source, _ in one] or candidates


def evenly(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def match_boxes(
    session: Session, table: BoxTable, names: Iterable[str], partial: bool = False
) -> Boxes:
    """The box of each frame of each source that the table names: around all of its rows.

    `partial`: this run has read only some headers, and the table may be about the others.
    """
    if table.form == "point":
        raise UsageError(f"--crop {table.table.path} holds points; it needs boxes.")
    if table.space == "converted":
        raise UsageError(f"--crop {table.table.path} is in converted pixels; give the source's.")
    if problem := next((row.problem for row in table.rows if row.problem), None):
        raise UsageError(f"--crop {table.table.path}, {problem}.")
    images, frames = [], {}
    own_names = {name for name, _ in session.sources}
    for name in names:
        image = image_of(session, name) if name in own_names else None
        frames[name] = len(image.planes) if image else 0
        ids = (image.patient, image.study, image.series, image.instance) if image else ()
        images.append({"source": name, **dict(zip(IDENTITY_COLUMNS, ids, strict=False))})
    rows = [row for row in table.rows if row.corners]
    ids_given = (row.id for row in rows)
    matching = match_ids(ids_given, images, many=True, pseudonyms=session.request.pseudonyms)
    if partial and not matching.ambiguous and not matching.found:
        log.warning("No id in %s names an image of this run: none is cropped.", table.table.path)
        return {}
    if matching.ambiguous or not matching.found:
        example = next(iter(matching.ambiguous), None)
        trouble = f"the id {example} fits several files" if example else "no id names an image"
        raise UsageError(f"--crop {table.table.path}: {trouble}. Use paths under SRC, or UIDs.")
    unmatched = len({row.id for row in rows}) - len(matching.found)
    log.info("Boxes are matched by %s; %d ids match nothing here.", matching.way, unmatched)
    boxes: dict[str, list[Box | None]] = {}
    for row in rows:
        assert row.corners is not None
        left, top, right, bottom = row.corners
        box = Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
        for name in (images[place]["source"] for place in matching.found.get(row.id, ())):
            own = boxes.setdefault(name, [None] * frames[name])
            for frame in range(len(own)):
                if row.frame.strip() in ("", str(frame)):
                    own[frame] = union([own[frame], box])
    return {name: tuple(own) for name, own in boxes.items()}
