"""The steps of `medprep seg`, in order."""

from collections.abc import Iterator, Sequence

from medprep.converted import Converted
from medprep.errors import UsageError, import_extra
from medprep.labels import LAYOUTS
from medprep.predictions.seg.by_stack import Gathered, gather
from medprep.predictions.seg.job import SegMaker, StackWork
from medprep.predictions.seg.rows import COLUMNS, SegRows
from medprep.privacy.guard import guard_output, is_pseudonymised
from medprep.privacy.keys import read_key
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.overlap import overlapped
from medprep.runner.workers import Workers
from medprep.settings import choice
from medprep.sources.kinds import open_tree
from medprep.sources.tree import Source, Tree
from medprep.store.destination import Destination, Location, choose_destination
from medprep.store.ledger import open_ledger
from medprep.store.records import Failure, fingerprint
from medprep.store.tasks import Plan, Task
from medprep.summary import Progress, Summary

_TABLE, _FOLDER = "seg.csv", "seg"
_EXTENSIONS = {"dicom": "dcm", "nifti": "nii.gz"}
_parse_format = choice(*_EXTENSIONS, dcm="dicom", seg="dicom", nii="nifti")


def seg(
    predictions: Location,
    images: Location,
    *,
    source: Location | None = None,
    format: str = "dicom",
    layout: str | None = None,
    classes: Sequence[str] = (),
    threshold: float | None = None,
    key_file: Location | None = None,
    out: Location | None = None,
    force: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write each stack's predictions on its source's own grid, and list the files in `seg.csv`.

    Args:
        predictions: A masks.csv, a folder of masks as for `rle`, or a folder of label volumes
            that are named as `export nnunet` names its cases.
        images: The manifest of the converted images that the predictions lie on.
        source: What `convert` read. A DICOM SEG refers to its files; NIfTI does not need it.
        format: `dicom` or `nifti`.
        layout: What a folder's masks hold: `binary`, `labels`, `channels` or `instances`.
        classes: The names of the labels or channels, in turn.
        threshold: The files hold probabilities, and voxels above this are in the mask.
        key_file: The key of a pseudonymised manifest, by which its sources are found.
        out: The folder to write into. By default the output lies beside the manifest.
        force: Redo finished stacks, and replace files that are in the way.
        prune: Remove the files of stacks that have no prediction now.
        dry_run: Count the stacks, and write nothing.
        jobs: The number of worker processes. By default, one for each core.
        progress: Called with the stacks done and the stacks to do.

    Returns:
        The counts of stacks by outcome, and the outputs' paths.

    Example:
        >>> import medprep, numpy, pathlib
        >>> study = "sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101"
        >>> _ = medprep.convert(study, out="inputs", size=32)
        >>> pathlib.Path("lesions").mkdir()
        >>> numpy.save("lesions/3.dcm.npy", numpy.eye(32))
        >>> medprep.seg("lesions", "inputs/manifest.csv", source=study).outputs
        ['inputs/seg', 'inputs/seg.csv']
    """
    format = _parse_format(format, "--format")
    layout = layout and choice(*LAYOUTS)(layout, "--layout")
    import_extra("highdicom" if format == "dicom" else "nibabel", "labels", "`medprep seg`")
    destination = choose_destination(predictions, images, out, _TABLE)
    manifest = Converted(images)
    pseudonyms = read_key(key_file, destination) if key_file else None
    tree = _open_source(source, manifest, destination, pseudonyms) if format == "dicom" else None
    gathered = gather(predictions, manifest, layout, classes, threshold)
    guard_output(destination, None, manifest.column("source"), _TABLE)
    tasks = list(_tasks(gathered, manifest, _EXTENSIONS[format], tree, pseudonyms))
    reader = gathered.reader
    settings = fingerprint([format, reader.layout, reader.threshold, reader.is_fraction])

    with (
        open_ledger(destination, "seg", _TABLE, [_FOLDER], force=force, dry_run=dry_run) as ledger,
        Workers(jobs) as workers,
    ):
        plan = Plan(ledger, tasks, settings, prune=prune)
        outcomes = plan.run(workers, SegMaker(reader, tree, pseudonyms), progress)
        paths = {task.key: destination.path(task.names[0]) for task in tasks}
        rows = SegRows(gathered, hide_names=is_pseudonymised(destination, _TABLE))
        ledger.publish(COLUMNS, rows.of(manifest.stacks, outcomes, paths))

    summary = rows.tally.summary()
    summary.unchanged = sum(outcome.unchanged for outcome in outcomes.values())
    summary.details["removed"] = ledger.removed
    summary.outputs += [] if dry_run else [destination.locate(_FOLDER), destination.locate(_TABLE)]
    return summary


def _open_source(
    source: Location | None,
    manifest: Converted,
    destination: Destination,
    pseudonyms: Pseudonyms | None,
) -> Tree:
    """Return the tree that a SEG's references come from, if a SEG may be written at all."""
    if source is None:
        raise UsageError("A SEG refers to the source images: give --source, or -f nifti.")
    if is_pseudonymised(destination, _TABLE):
        raise UsageError(
            f"A SEG holds the patient's identifiers, and {destination.locate(_FOLDER)} is part of "
            "a pseudonymised output. Choose another place with --out, or give -f nifti."
        )
    if manifest.is_pseudonymised and not pseudonyms:
        raise UsageError(
            f"{manifest.location} is pseudonymised: give --key-file to find its sources."
        )
    return open_tree(source)


def _tasks(
    gathered: Gathered,
    manifest: Converted,
    extension: str,
    tree: Tree | None,
    pseudonyms: Pseudonyms | None,
) -> Iterator[Task[StackWork]]:
    geometries = {stack: manifest.geometry(stack) for stack in gathered.by_stack}
    wanted = {frame.source for geometry in geometries.values() for frame in geometry.frames}
    found = _find_sources(tree, wanted, pseudonyms) if tree else {}
    for stack, predictions in gathered.by_stack.items():
        geometry, problem = geometries[stack], predictions.problem
        failure = Failure(problem.reason, problem.message) if problem else None
        names = list(dict.fromkeys(frame.source for frame in geometry.frames)) if tree else []
        if missing := [name for name in names if name not in found]:
            failure = failure or Failure("unreadable", f"{missing[0]} is not under --source")
        sources = {name: found[name] for name in names if name in found}
        stamps = list(overlapped(gathered.reader.disk.stamp, predictions.paths))
        parts = [(index, one.path, one.class_name) for index, one in predictions.by_slice]
        source_stamps = [source.stamp for source in sources.values()]
        inputs = fingerprint([geometry, predictions.classes, parts, stamps, source_stamps])
        name = f"{_FOLDER}/{stack}.{extension}"
        yield Task(stack, [name], inputs, StackWork(name, geometry, predictions, sources), failure)


def _find_sources(tree: Tree, names: set[str], pseudonyms: Pseudonyms | None) -> dict[str, Source]:
    files = tree.walk(pseudonyms.name if pseudonyms else None)
    found = {file.name: file for file in files if file.name in names and not file.problem}
    if names and not found:
        key = ", and its --key-file" if pseudonyms else ""
        raise UsageError(
            f"--source has no file such as {min(names)}. Give what `convert` read{key}."
        )
    return found
