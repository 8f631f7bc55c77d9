"""The steps of `medprep masks`, in order."""

import os
from collections.abc import Sequence

from medprep.converted import Converted
from medprep.errors import UsageError
from medprep.file_formats import format_choice
from medprep.labels.mask_files import LAYOUTS, MASK_FORMATS, SHARING_LAYOUTS, VOLUME_FORMAT
from medprep.labels.masks.dialect import DialectFlags
from medprep.labels.masks.plan import choose_style, plan_units, settings_digest
from medprep.labels.masks.request import Request
from medprep.labels.masks.rows import Rows
from medprep.labels.masks.worker import MaskMaker
from medprep.labels.readers.file import ReadOptions
from medprep.labels.runs.codec import Size, parse_mask_size
from medprep.labels.runs.dialects import DIALECTS, Dialect
from medprep.lists import as_list
from medprep.privacy.guard import guard_output
from medprep.privacy.keys import read_key
from medprep.runner.workers import Workers
from medprep.settings import choice
from medprep.store.destination import Location, choose_destination, is_url
from medprep.store.ledger import open_ledger
from medprep.store.tasks import Plan
from medprep.summary import Progress, Summary

_TABLE, _FOLDER = "masks.csv", "masks"


def masks(
    table: Location,
    *,
    out: Location | None = None,
    images: Location | bool = True,
    classes: str | Sequence[str] = (),
    list: bool = False,
    threshold: float | None = None,
    source_size: str | int | Size | None = None,
    dialect: str | None = None,
    order: str | None = None,
    base: int | None = None,
    relative: bool | None = None,
    layout: str = "binary",
    format: str = "png",
    size: str | int | Size | None = None,
    fit: str = "pad",
    skip_empty: bool = False,
    id_column: str | Sequence[str] | None = None,
    class_column: str | None = None,
    rle_column: str | Sequence[str] = (),
    key_file: Location | None = None,
    force: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Make mask files and `masks.csv` from labels, doing only what is not done yet.

    Args:
        table: The labels: a table of runs, COCO JSON, a label file (RTSTRUCT, SEG, NIfTI, NRRD or
            PNG), or a folder or archive that is searched for label files.
        out: The folder for the outputs. By default they go beside the manifest, or else the table.
        images: A manifest, on whose converted images the masks then land. For a table it may also
            be the images' folder, True to look beside the table, or False to look nowhere.
        classes: Rules of the form `NAME=PATTERN`. Structures whose whole name fits the regular
            expression, or whose value it is, become the class NAME. The others are left out.
        list: Write nothing, and give each structure's count of patients in `details["structures"]`.
        threshold: The share of the maximum from which a fractional label counts; 0.5 by default.
        source_size: The height and width on which a table's runs were counted.
        dialect: The data set whose way of counting runs the table has. By default it is recognised.
        order: `row` or `column`: the direction of the runs.
        base: 0 or 1: the number of the first pixel.
        relative: Whether a run's start counts from the end of the run before.
        layout: `binary`, `labels`, `channels` or `instances`.
        format: `png`, `npy` or `h5` for a file an image, or `nifti` for a file a stack.
        size: The size to which masks are resized, without a manifest.
        fit: How they are: `pad`, `stretch` or `crop`.
        skip_empty: Write no file for an empty mask.
        id_column: The table's column of ids, or several that make a key.
        class_column: Its column of classes.
        rle_column: Its column of runs, or one for each class.
        key_file: The key of a pseudonymised manifest.
        force: Redo every mask, and replace files that were changed by hand.
        prune: Remove the masks of earlier runs that this one does not list.
        dry_run: Draw the masks, and write nothing.
        jobs: How many workers. By default there is one for each core.
        progress: Called with the inputs done and the inputs known so far.

    Returns:
        The counts of the rows of `masks.csv`. `details` has the classes and what was lost.

    Example:
        >>> import medprep
        >>> _ = medprep.convert("sample_data/pacs_export", skip="segmentation", out="contoured")
        >>> summary = medprep.masks(
        ...     "sample_data/pacs_export", images="contoured/manifest.csv", classes="bleed=.*toma"
        ... )
        >>> summary.details["classes"], summary.failed
        (['bleed'], 0)
    """
    layout = choice(*LAYOUTS)(layout, "--layout")
    format = format_choice(*MASK_FORMATS)(format, "--format")
    DIALECTS["kaggle"].overridden(order, base, relative)  # refuses bad flags before a table is read
    manifest = None
    if not isinstance(images, bool) and (is_url(images) or os.path.isfile(images)):
        manifest = Converted(images)
    elif key_file or format == VOLUME_FORMAT:
        raise UsageError(
            f"{'--key-file' if key_file else '--format nifti'} needs --images MANIFEST."
        )
    beside = manifest.location if manifest else None
    destination = None if list else choose_destination(table, beside, out, _TABLE)
    pseudonyms = read_key(key_file, destination) if key_file else None
    request = Request(
        table,
        ReadOptions(tuple(as_list(id_column)), class_column, tuple(as_list(rle_column)), threshold),
        images=manifest or images,
        pseudonyms=pseudonyms,
        rules=as_list(classes),
        flags=DialectFlags(Dialect.named(dialect) if dialect else None, order, base, relative),
        source_size=parse_mask_size(source_size, "--source-size"),
        size=parse_mask_size(size, "--size"),
        fit=choice("pad", "stretch", "crop")(fit, "--fit"),
    )
    with Workers(jobs) as workers:
        if destination is None:
            return request.list_structures(workers, progress)
        targets = request.find_targets(layout in SHARING_LAYOUTS, workers, progress)
        guard_output(destination, pseudonyms, (target.id for target in targets.all))
        style = choose_style(targets.classes, layout, format, skip_empty, is_ordered=bool(classes))
        units = plan_units(targets, style, manifest)
        tasks, settings = (unit.task for unit in units), settings_digest(style, targets, threshold)
        with open_ledger(
            destination, "masks", _TABLE, [_FOLDER], force=force, dry_run=dry_run
        ) as ledger:
            plan = Plan(ledger, tasks, settings, prune=prune, pseudonymous=bool(pseudonyms))
            outcomes = plan.run(workers, MaskMaker(style, targets.tree), progress)
            rows = Rows(targets, units, style, destination.path(_FOLDER), bool(manifest))
            ledger.publish(rows.columns, rows.of(outcomes))

    summary = rows.summary()
    summary.details = {
        "files_to_make": sum(len(unit.task.names) for unit in units if unit.task.key in plan.due),
        "files_to_remove": len(ledger.removed),
        "removed": ledger.removed,
        **summary.details,
    }
    summary.outputs += [] if dry_run else [destination.locate(_FOLDER), destination.locate(_TABLE)]
    return summary
