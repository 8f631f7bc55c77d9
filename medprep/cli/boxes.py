"""`medprep boxes`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
medprep boxes train_labels.csv --images train_manifest.csv
medprep boxes detections.csv --images test_manifest.csv --inverse
medprep boxes points.csv --images manifest.csv --id-column series_id --id-column instance_number
"""


@command(unit="row")
def boxes(
    console: Console,
    table: Annotated[Path, Argument(metavar="TABLE", help="Boxes or points, in source pixels.")],
    images: Annotated[str, Option(metavar="MANIFEST", help="The converted images.")],
    inverse: Annotated[
        bool, Option("--inverse", help="Move from the converted images back to the sources.")
    ] = False,
    id_column: options.IdColumn = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
) -> None:
    """Move boxes and points onto converted images, or back."""
    console.conclude(medprep.boxes(**console.arguments))
