"""`medprep patches`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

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
    size: Annotated[
        str, Option(metavar="N|HxW", help="Its size in pixels.", rich_help_panel=_PATCH)
    ],
    extent: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="Cut this many millimetres along its longer side, and resize them to --size.",
            rich_help_panel=_PATCH,
        ),
    ] = None,
    neighbours: Annotated[
        str | None,
        Option(
            metavar="OFFSETS",
            help="These slices as channels, as in --neighbours=-1,0,1.",
            rich_help_panel=_PATCH,
        ),
    ] = None,
    format: Annotated[
        str,
        Option("--format", "-f", metavar="png|jpg|npy", help="Its file.", rich_help_panel=_PATCH),
    ] = "png",
    id_column: options.IdColumn = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    force: options.Force = False,
    prune: options.Prune = False,
) -> None:
    """Cut a small image around each point or box of a table."""
    console.conclude(medprep.patches(**console.arguments, progress=console.progress))
