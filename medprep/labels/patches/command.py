"""`medprep patches`: an image for each row of a table of points or boxes."""

from collections.abc import Iterator, Mapping, Sequence

from medprep.converted import Converted
from medprep.errors import InputError, UsageError
from medprep.file_formats import FRAME_FORMATS, format_choice
from medprep.labels.boxes.mover import BoxMover
from medprep.labels.boxes.table import shown_table, summarise, with_added_columns
from medprep.labels.patches.columns import patch_columns
from medprep.labels.patches.cutting import Patch, PatchCutter
from medprep.labels.patches.planning import FOLDER, Settings, plan_patches
from medprep.labels.readers.box_table import read_boxes
from medprep.privacy.keys import read_key
from medprep.recipe import SETTINGS
from medprep.runner.overlap import overlapped
from medprep.runner.workers import Workers
from medprep.settings import millimetres, parse_size
from medprep.store.destination import Location, choose_destination
from medprep.store.disk import Disk
from medprep.store.ledger import open_ledger
from medprep.store.records import Failure, fingerprint
from medprep.store.tasks import Outcome, Plan, Task
from medprep.summary import Progress, Summary

_TABLE = "patches.csv"
_LONGEST_SIDE = 4096


def patches(
    table: Location,
    images: Location,
    *,
    size: str | int | tuple[int, int],
    extent: float | None = None,
    neighbours: str | Sequence[int] = (0,),
    format: str = "png",
    id_column: str | Sequence[str] = (),
    key_file: Location | None = None,
    out: Location | None = None,
    force: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Cut a patch around each row's point or box, and list them in `patches.csv`.

    Args:
        table: Points or boxes in source pixels, or a boxes.csv.
        images: The manifest of the converted images, which the patches are cut from.
        size: The patch's pixels: `N`, `"HxW"` or `(height, width)`.
        extent: Millimetres along the patch's longer side. Without it, pixels are not resized.
        neighbours: The slices to take as channels, counted from the row's own, as `(-1, 0, 1)`.
        format: `png`, `jpg` or `npy`.
        id_column: The column or columns that name the image. By default, found by their names.
        key_file: The key of a pseudonymised manifest. Ids are then written as pseudonyms.
        out: The folder to write into. By default the output lies beside the manifest.
        force: Redo finished patches, and replace files that are in the way.
        prune: Remove the patches of rows that the table no longer has.
        dry_run: Count the rows, and write nothing.
        jobs: The number of worker processes. By default, one for each core.
        progress: Called with the stacks done and the stacks to do.

    Returns:
        The counts of rows by outcome, and the outputs' paths.

    Example:
        >>> import medprep, pathlib
        >>> study = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101"
        >>> _ = medprep.convert(study, out="bone", window="bone")
        >>> _ = pathlib.Path("points.csv").write_text("id,x,y\\n3.dcm,30,40\\n")
        >>> medprep.patches("points.csv", "bone/manifest.csv", size=16, neighbours=(-1, 0, 1)).ok
        1
        >>> medprep.Dataset("bone/patches.csv")[0]["image"].shape
        (16, 16, 3)
    """
    settings = Settings(
        parse_size(size, "--size"),
        None if extent is None else millimetres(extent, "--extent"),
        SETTINGS["neighbours"].parse(neighbours, "--neighbours") or (0,),
        format_choice(*FRAME_FORMATS)(format, "--format"),
    )
    if max(settings.size) > _LONGEST_SIDE:
        raise UsageError(f"--size: a patch has at most {_LONGEST_SIDE:,} pixels a side.")
    destination = choose_destination(table, images, out, _TABLE)
    pseudonyms = read_key(key_file, destination) if key_file else None
    given, manifest = read_boxes(table), Converted(images)
    mover = BoxMover(given, manifest, id_column, pseudonyms)
    shown = shown_table(mover, destination, _TABLE, pseudonyms)
    reader = manifest.reader(exact=True)
    moved, planned = plan_patches(mover, settings, reader.format)

    with (
        open_ledger(
            destination, "patches", _TABLE, [FOLDER], force=force, dry_run=dry_run
        ) as ledger,
        Workers(jobs) as workers,
    ):
        tasks, is_private = _tasks(planned, reader.disk), manifest.is_pseudonymised
        plan = Plan(ledger, tasks, fingerprint(settings), prune=prune, pseudonymous=is_private)
        outcomes = plan.run(workers, PatchCutter(reader, settings.format), progress)
        failures = _failures(planned, outcomes)
        moved = [box._replace(problem=failures.get(n, box.problem)) for n, box in enumerate(moved)]
        written = {row: patch for row, patch in planned.items() if row not in failures}
        added = patch_columns(mover, moved, written, destination)
        output = with_added_columns(shown, added, is_own=bool(given.space))
        ledger.publish(output.columns, output.rows)

    summary = summarise(given.ids, moved)
    summary.unchanged = sum(outcomes[_task_key(patch)].unchanged for patch in planned.values())
    summary.details["removed"] = ledger.removed
    summary.outputs += [] if dry_run else [destination.locate(FOLDER), destination.locate(_TABLE)]
    return summary


def _task_key(patch: Patch) -> str:
    return f"stack {patch.frames[0].stack}"


def _tasks(planned: Mapping[int, Patch], disk: Disk) -> Iterator[Task[Sequence[Patch]]]:
    """Yield a task for each stack, so that a slice is read once even as another's neighbour."""
    paths = list({frame.path for patch in planned.values() for frame in patch.frames})
    stamps = dict(zip(paths, overlapped(disk.stamp, paths), strict=True))
    by_stack: dict[str, list[Patch]] = {}
    for patch in planned.values():
        by_stack.setdefault(_task_key(patch), []).append(patch)
    for key, own in by_stack.items():
        inputs = fingerprint([own, [stamps[frame.path] for patch in own for frame in patch.frames]])
        yield Task(key, [patch.name for patch in own], inputs, own)


def _failures(
    planned: Mapping[int, Patch], outcomes: Mapping[str, Outcome[dict[str, Failure]]]
) -> dict[int, InputError]:
    """Return, by row, why its patch or its whole stack failed."""
    failures = {}
    for row, patch in planned.items():
        outcome = outcomes[_task_key(patch)]
        if failure := outcome.failure or (outcome.result or {}).get(patch.name):
            failures[row] = InputError(failure.reason, failure.message)
    return failures
