"""`medprep patches`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.cli.label_options import flag

EXAMPLES = """
medprep patches points.csv --images train_manifest.csv --size 64
medprep patches points.csv --images train_manifest.csv --extent 50 --size 128 --neighbours=-1,0,1
"""

_PATCH = "Each patch"


@command(unit="row")
def patches(
    console: Console,
    table: Annotated[
        Path, Argument(metavar="TABLE", help="Points or boxes in source pixels, or a boxes.csv.")
    ],
    images: Annotated[str, Option(metavar="MANIFEST", help="The converted images.")],
    size: Annotated[str, flag("N|HxW", "Its size in pixels.", _PATCH)],
    extent: Annotated[
        float | None,
        flag(
            "MM",
            "Cut this many millimetres along its longer side, and resize them to --size.",
            _PATCH,
        ),
    ] = None,
    neighbours: Annotated[
        str | None, flag("OFFSETS", "These slices as channels, as in --neighbours=-1,0,1.", _PATCH)
    ] = None,
    format: Annotated[str, flag("png|jpg|npy", "Its file.", _PATCH, "--format", "-f")] = "png",
    id_column: options.IdColumn = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    force: options.Force = False,
    prune: options.Prune = False,
) -> None:
    """Cut a small image around each point or box of a table."""
    console.conclude(medprep.patches(**console.arguments, progress=console.progress))
