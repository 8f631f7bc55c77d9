"""`medprep boxes`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medprep.cli import options
from medprep.cli.console import open_console

EXAMPLES = """
medprep boxes train_labels.csv --images train_manifest.csv
medprep boxes detections.csv --images test_manifest.csv --inverse
medprep boxes points.csv --images manifest.csv --id-column series_id --id-column instance_number
"""


def boxes(
    table: Annotated[Path, Argument(metavar="TABLE", help="Boxes or points, in source pixels.")],
    images: Annotated[str, Option(metavar="MANIFEST", help="The converted images.")],
    inverse: Annotated[
        bool, Option("--inverse", help="Move from the converted images back to the sources.")
    ] = False,
    id_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The images' ids. Several are joined into a path."),
    ] = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    max_failures: options.MaxFailures = "0",
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    version: options.Version = False,
) -> None:
    """Move boxes and points onto converted images, or back."""
    with open_console(quiet, verbose, as_json, max_failures, unit="row") as console:
        from medprep.tasks.boxes import boxes as move_boxes

        summary = move_boxes(
            table,
            images,
            inverse=inverse,
            id_column=id_column or (),
            key_file=key_file,
            out=out,
            dry_run=dry_run,
        )
        console.conclude(summary, *(["Dry run: nothing written."] if dry_run else []))
