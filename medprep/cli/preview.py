"""`medprep preview`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.recipe import SETTINGS

EXAMPLES = """
medprep preview datamount/train_images -w brain -w subdural -w bone
medprep preview train_images_manifest.csv --masks rle_masks.csv --boxes boxes.csv
"""

_SHEET = "Sheet"


@command(unit="image", settings=SETTINGS)
def preview(
    console: Console,
    src: Annotated[
        str,
        Argument(metavar="SRC|MANIFEST", help="What `convert` takes, or the manifest it wrote."),
    ],
    masks: Annotated[
        str | None,
        Option(
            metavar="MASKS.csv", help="Outline what `medprep masks` wrote.", rich_help_panel=_SHEET
        ),
    ] = None,
    boxes: Annotated[
        Path | None,
        Option(metavar="BOXES.csv", help="Draw a table's boxes or points.", rich_help_panel=_SHEET),
    ] = None,
    id_column: options.IdColumn = None,
    count: Annotated[
        int, Option("--count", "-n", metavar="N", help="Images to show.", rich_help_panel=_SHEET)
    ] = 12,
    tile: Annotated[
        int, Option(metavar="PIXELS", help="The longer side of each.", rich_help_panel=_SHEET)
    ] = 224,
    recipe: options.RecipeName = None,
    key_file: options.KeyFile = None,
    exclude: options.Exclude = None,
    out: options.Out = None,
) -> None:
    """Draw a contact sheet, with each window beside the composite.

    On DICOM it takes the flags of `convert`, and converts only a sample, which is not kept.
    """
    console.conclude(medprep.preview(**console.arguments, progress=console.progress))
