"""The steps of `medprep rle`, in order."""

import logging
from collections.abc import Sequence
from pathlib import Path

from medprep.errors import InputError, UsageError
from medprep.labels.mask_table import MaskStore
from medprep.labels.masks.command import check_choice, limited_size
from medprep.labels.masks.plan import LAYOUTS
from medprep.labels.readers.run_table import natural_order
from medprep.labels.rle.encode import Encode, Encoded
from medprep.labels.rle.sources import MaskSource, list_folder, list_predictions, list_store
from medprep.labels.rle.submission import Masks, add_absent_labels, write_submission
from medprep.labels.runs.codec import Size
from medprep.labels.runs.dialects import Dialect
from medprep.runner.pool import Pool
from medprep.store.destination import Destination, Location, lone_file
from medprep.store.disk import Disk
from medprep.summary import Progress, Summary, Tally
from medprep.tables.converted import status_for

log = logging.getLogger(__name__)


def rle(
    masks: Location,
    *,
    out: Location | None = None,
    dialect: str | None = None,
    order: str | None = None,
    base: int | None = None,
    relative: bool | None = None,
    layout: str | None = None,
    classes: Sequence[str] = (),
    threshold: float | None = None,
    images: Location | None = None,
    id_column: str | None = None,
    source_size: str | int | Size | None = None,
    fit: str = "pad",
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Encode a folder of masks, or those of a `masks.csv`, in source pixels.

    The arguments are the command's flags.
    """
    check_choice("--layout", layout or "binary", LAYOUTS)
    check_choice("--fit", fit, ("pad", "stretch", "crop"))
    size, tally = limited_size(source_size, "--source-size"), Tally()
    if (images and size) or (id_column and not images):
        raise UsageError("Give --images, with --id-column if you wish, or else --source-size.")
    if Path(masks).is_dir():
        layout, usual = layout or "binary", "kaggle"
        disk, default = Disk(str(masks)), Destination.for_input(masks, None)
        sources = _from_folder(Path(masks), images, id_column, tally)
        _describe(sources, layout, classes, size)
    else:
        if images or size or layout or classes:
            raise UsageError(
                f"{masks} is not a folder. A masks.csv gives sizes, layout and classes itself: "
                "leave out --images, --source-size, --layout and --class."
            )
        store = MaskStore(masks)
        layout, usual = store.layout, store.dialect or "kaggle"
        disk, default = store.disk, Destination.of_table(masks, "masks.csv")
        sources = list_store(store)
    if threshold is not None and layout in ("labels", "instances"):
        raise UsageError(f"--threshold would merge all {layout}. Leave it out.")
    chosen = Dialect.named(dialect or usual).but(order, base, relative)
    remark = "" if dialect else " --dialect chooses another."
    log.info("Dialect %s (%s).%s", chosen.name, chosen.counting, remark)

    results: dict[int, Encoded | InputError] = {}
    with Pool(jobs) as pool:
        job = Encode(disk, chosen, layout, threshold, fit)
        for (place, _), result in pool.map(job, enumerate(sources)):
            results[place] = result
            if progress:
                progress(len(results), len(sources))
    gathered = _gather(sources, results, tally)
    names = list(dict.fromkeys(name for mask in gathered.values() for name in mask.cells)) or [""]
    if layout == "labels" and not any(source.classes for source in sources):
        names.sort(key=natural_order)
        add_absent_labels(gathered, names, chosen)

    summary = tally.summary()
    summary.details["dialect"] = chosen.code
    destination, name = lone_file(default, "rle.json" if chosen.is_coco else "rle.csv", out)
    if gathered and not dry_run:
        with destination.publishing(name) as scratch:
            write_submission(scratch, gathered, names, chosen)
        destination.disk.flush()
        summary.outputs.append(destination.locate(name))
    return summary


def _from_folder(
    folder: Path, manifest: Location | None, id_column: str | None, tally: Tally
) -> list[MaskSource]:
    found = list_predictions(folder, manifest, id_column) if manifest else list_folder(folder)
    sources, others = found
    for path in others:
        tally.count(path, "skipped", "not-a-mask", "it is not a .png, .npy or .h5 file")
    return sources


def _describe(
    sources: list[MaskSource], layout: str, classes: Sequence[str], size: Size | None
) -> None:
    """Add what the flags say of a folder's files."""
    is_shared = layout in ("labels", "channels")
    if classes and not is_shared:
        raise UsageError("--class names labels or channels: give --layout labels or channels.")
    for source in sources:
        source.source_size = source.source_size or size
        source.classes = dict(enumerate(classes, int(layout == "labels"))) or None
        if is_shared and source.class_name:  # the folder is then part of the id
            source.id, source.class_name = f"{source.class_name}/{source.id}", ""


def _gather(
    sources: list[MaskSource], results: dict[int, Encoded | InputError], tally: Tally
) -> Masks:
    gathered: Masks = {}
    for place, source in enumerate(sources):
        result, name = results[place], source.path or source.id
        if isinstance(result, InputError):
            tally.count(name, status_for(result.reason), result.reason, result.message)
            continue
        known = gathered.setdefault(source.id, Encoded(result.size, {}))
        if known.cells.keys() & result.cells.keys():
            tally.count(name, "failed", "duplicate", "an earlier file has its id and class")
        elif known.size != result.size:
            tally.count(name, "failed", "wrong-size", "another class of its id has another size")
        else:
            known.cells.update(result.cells)
            tally.count(name, "ok")
    return gathered
