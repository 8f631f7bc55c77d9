"""`medprep report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
medprep report train_images_manifest.csv
medprep report train_images_manifest.csv --folds train_folds.csv --masks rle_masks.csv
"""


@command()
def report(
    console: Console,
    manifest: Annotated[str, Argument(metavar="MANIFEST", help="As `medprep convert` wrote it.")],
    folds: Annotated[
        Path | None,
        Option(metavar="FOLDS.csv", help="Check these folds for leaks, and show their balance."),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(
            "--label",
            "-l",
            metavar="COL",
            help="A column of the folds to show. Repeatable. Default: all that look like labels.",
        ),
    ] = None,
    id_column: options.IdColumn = None,
    key_file: options.KeyFile = None,
    masks: Annotated[
        str | None,
        Option(metavar="MASKS.csv", help="Show overlays and areas of what `medprep masks` wrote."),
    ] = None,
    out: options.Out = None,
) -> None:
    """Write an HTML page on a data set, led by what needs attention."""
    result = medprep.report(**console.arguments)
    pressing = [concern for concern in result.concerns if concern.level != "note"]
    for concern in pressing:
        console.say(f"{concern.level}: {concern.title}")
    if not pressing:
        console.say("Nothing was found that needs attention.")
    console.name_outputs(result.outputs)
    console.print_json(result)
