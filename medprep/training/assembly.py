"""Puts `Samples` together from a manifest and the tables of labels, masks and boxes."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from medprep.codes import SAMPLE_CODES
from medprep.converted import Converted, PackedLists, PackedTexts, StoredFrames
from medprep.errors import UsageError, suggest
from medprep.labels import MaskTable, image_boxes
from medprep.lists import as_list
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.settings import Location
from medprep.training.joined_table import ClassOrders, JoinedTable, check_orders, spread_folds
from medprep.training.options import UNLABELLED, UNMASKED
from medprep.training.samples import UNLISTED, LabelValues, Omitted, Samples

log = logging.getLogger(__name__)


def check_choice(name: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UsageError(f"{name}={given!r} is not known. {suggest(str(given), choices)}")


def read_samples(
    images: Converted,
    table: Location | None = None,
    *,
    by_stack: bool = False,
    format: str | None = None,
    on: str | Sequence[str] | None = None,
    labels: str | Sequence[str] = (),
    classes: ClassOrders | None = None,
    columns: str | Sequence[str] = (),
    unlabelled: str = "skip",
    masks: Location | None = None,
    unmasked: str = "skip",
    boxes: Location | None = None,
    pseudonyms: Pseudonyms | None = None,
    flags: tuple[str, str] = ("on=", "labels:"),
) -> Samples:
    """Return a sample for each converted frame, or for each stack.

    `table` has folds or labels. `pseudonyms` is for tables with original ids, and `flags` is what
    messages call `on` and `labels`. The other arguments are those of `Dataset`.
    """
    check_choice("unlabelled", unlabelled, UNLABELLED)
    check_choice("unmasked", unmasked, UNMASKED)
    if images.are_patches and (by_stack or masks or boxes):
        raise UsageError(
            f"{images.location} lists patches, which have no stacks, masks or boxes. "
            "Give the manifest.csv that `medprep convert` wrote."
        )
    samples = _of_images(images, format, by_stack)
    if masks is not None:  # first, since reading them takes the most memory
        _add_masks(samples, masks, images, unmasked)
    negatives = unlabelled == "negative"
    tables = [JoinedTable.of_patches(images)] if images.are_patches else []
    if table is not None:
        tables.append(JoinedTable.joined(table, images, on, pseudonyms, flags[0]))
    if not tables and (labels or classes or (on and boxes is None)):
        raise UsageError("Labels come from a table: give the one that `medprep folds` wrote too.")
    if tables:
        _omit_unlisted(samples, tables[-1], negatives)
    if folded := [one for one in tables if one.row_folds is not None]:
        _add_folds(samples, folded[-1], images, negatives)
    if labels or classes:
        _add_labels(samples, tables, as_list(labels), classes or {}, negatives, flags[1])
    for name in as_list(columns):
        samples.columns[name] = _column(samples, name, tables, images)
    if boxes is not None:
        _add_boxes(samples, boxes, images, None if tables else on, pseudonyms)
    in_order = sorted(samples.omitted, key=list(SAMPLE_CODES.reasons).index)
    samples.omitted = {why: samples.omitted[why] for why in in_order}
    return samples


def _of_images(images: Converted, format: str | None, by_stack: bool) -> Samples:
    status, stacks = images.column("status"), images.column("stack")
    if "ok" not in status:
        raise UsageError(f"{images.location} has no image. Its `message` column says why.")
    reader = images.reader(format, by_stack)
    paths = images.column(reader.format)
    places = [place for place, path in enumerate(paths) if path and status[place] == "ok"]
    if lost := status.count("failed") + status.count("ok") - len(places):
        log.warning(
            "Rows of %s that failed or have no %s, and are left out: %d.",
            *(images.location, reader.format, lost),
        )
    resliced = {place for stack in images.resliced.values() for place in stack.frames}
    places = [place for place in places if place not in resliced]
    if by_stack:
        members = defaultdict(list)
        for place in sorted(places, key=lambda place: images[place].slice or 0):
            members[stacks[place]].append(place)
        names = sorted(members)
        units = [members[name] for name in names]
    else:
        names = [images.column("source")[place] or stacks[place] for place in places]
        units = [[place] for place in places]
    frames = StoredFrames(images, reader.format)
    return Samples(by_stack, reader, frames, PackedLists(units), PackedTexts(names))


def _omit_unlisted(samples: Samples, joined: JoinedTable, negatives: bool) -> None:
    """Omit the samples without a row, unless they are to be `negatives`."""
    if not negatives:
        unlisted = samples.places.reduce(np.logical_and, joined.subject == UNLISTED)
        cause = f"no row in {joined.table.path}"
        samples.omitted["no-row"] = Omitted(unlisted, cause, ("unlabelled", "negative"))
    elif joined.doubtful_line:
        raise UsageError(
            f"{joined.table.path}, line {joined.doubtful_line}: it is not clear which image that "
            "row means, so a finding could pass for a negative. Correct or remove it."
        )


def _add_folds(samples: Samples, table: JoinedTable, images: Converted, negatives: bool) -> None:
    folds, samples.fold_count = table.folds(), table.fold_count
    if negatives:
        folds = spread_folds(folds, images, samples.fold_count)
    known = np.where(folds == UNLISTED, np.nan, folds)
    lowest, highest = (samples.places.reduce(end, known) for end in (np.fmin, np.fmax))
    if torn := np.flatnonzero(lowest < highest).tolist():
        raise UsageError(
            f"The slices of the stack {samples.sources[torn[0]]} are in several folds. "
            "Make the folds with --join MANIFEST, which keeps each patient in one."
        )
    samples.folds = np.nan_to_num(lowest, nan=UNLISTED).astype(np.int64)


def _add_labels(
    samples: Samples,
    tables: list[JoinedTable],
    patterns: list[str],
    orders: ClassOrders,
    negatives: bool,
    flag: str,
) -> None:
    if tables and tables[-1].lost_to_reslicing:
        raise UsageError(
            f"{tables[-1].table.path} labels single slices, which --orient has cut across. "
            "Convert without --orient, or give labels for whole series."
        )
    parts = []
    for pattern in patterns:
        table = next((table for table in tables if table.has(pattern)), tables[-1])
        parts.append(table.labels(pattern, orders, negatives, flag))
    names = [name for part in parts for name in part.names]
    check_orders(orders, [*patterns, *(name.partition("=")[0] for name in names)])
    subject = tables[0].subject
    # With two tables the first is of patches, and each place is a subject.
    values = [p.values[p.subject] if len(tables) > 1 else p.values for p in parts]
    classes = {name: texts for part in parts for name, texts in part.classes.items()}
    samples.labels = LabelValues(names, classes, np.hstack(values), subject)
    lowest, highest = (samples.places.reduce(end, subject) for end in (np.minimum, np.maximum))
    samples.labels_by_slice = bool((lowest < highest).any())


def _column(
    samples: Samples, name: str, tables: list[JoinedTable], images: Converted
) -> PackedTexts:
    """Return each sample's cell: the table's, or the manifest's where the table has none."""
    if name == "fold" and samples.folds is not None:
        return PackedTexts(str(fold) if fold >= 0 else "" for fold in samples.folds.tolist())
    cells = images.column(name)
    for joined in tables:
        if (column := joined.table.find(name)) is not None:
            pairs = zip(joined.cells(column), cells, strict=True)
            cells = [other if cell is None else cell for cell, other in pairs]
            break
    else:
        if name not in images.names:
            known = [*images.names, *(c for joined in tables for c in joined.table.columns)]
            raise UsageError(f"columns: there is no column '{name}'. {suggest(name, known)}")
    by_sample = (samples.places[index].tolist() for index in range(len(samples)))
    distinct = (dict.fromkeys(cells[place] for place in places) for places in by_sample)
    return PackedTexts("|".join(filter(None, texts)) for texts in distinct)


def _add_masks(samples: Samples, table: Location, images: Converted, unmasked: str) -> None:
    samples.masks = masks = MaskTable(table).on(images)

    def omit(why: str, by_place: np.ndarray, cause: str, remedy: str = "") -> None:
        flags = samples.places.reduce(np.logical_or, by_place)
        samples.omitted[why] = Omitted(flags, cause, ("unmasked", remedy) if remedy else None)

    omit("failed-mask", masks.failed, f"a failed mask in {table}")
    if unmasked != "empty":
        omit("no-mask", ~masks.listed, f"a frame that {table} does not list", "empty")
    if unmasked == "skip":
        lacking = masks.listed & ~masks.failed & ~masks.has.all(axis=1)
        omit("missing-class", lacking, "label files that lack a class", "empty-classes")


def _add_boxes(
    samples: Samples,
    table: Location,
    images: Converted,
    on: str | Sequence[str] | None,
    pseudonyms: Pseudonyms | None,
) -> None:
    found = image_boxes(table, images, on, pseudonyms)
    numbers = {name: number for number, name in enumerate(found.classes)}
    rows = [
        [(*a.box, numbers[a.class_name]) for a in found.by_image.get(place, ()) if a.box]
        for place in range(len(images))
    ]
    samples.box_rows, samples.box_classes = PackedLists(rows, np.float32), found.classes
    failed = samples.places.reduce(np.logical_or, np.isin(range(len(images)), [*found.failed]))
    samples.omitted["failed-box"] = Omitted(failed, f"a box that failed in {table}")
    # A box that was cut across is on its middle slice alone, so the others are no negatives.
    listed = {*found.by_image, *found.failed}
    cut = [
        stack.slices for stack in images.resliced.values() if not listed.isdisjoint(stack.slices)
    ]
    beside = {place for slices in cut for place in slices} - listed
    if not samples.by_stack:
        flags = np.isin(samples.places.items, [*beside])
        cause = "a box in its resliced stack that may reach into it"
        samples.omitted["beside-box"] = Omitted(flags, cause)
    if unlisted := len(set(samples.places.items.tolist()) - listed - beside):
        log.warning("Images without a row in %s, taken to have no finding: %d.", table, unlisted)
