"""`medprep preview`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from medprep.cli import options
from medprep.cli.console import open_console
from medprep.cli.convert import Exclude
from medprep.cli.settings import RecipeName, with_settings

EXAMPLES = """
medprep preview datamount/train_images -w brain -w subdural -w bone
medprep preview train_images_manifest.csv --masks rle_masks.csv --boxes boxes.csv
"""

_SHEET = "Sheet"


@with_settings
def preview(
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
    count: Annotated[
        int, Option("--count", "-n", metavar="N", help="Images to show.", rich_help_panel=_SHEET)
    ] = 12,
    tile: Annotated[
        int, Option(metavar="PIXELS", help="The longer side of each.", rich_help_panel=_SHEET)
    ] = 224,
    recipe: RecipeName = None,
    key_file: options.KeyFile = None,
    exclude: Exclude = None,
    out: options.Out = None,
    jobs: options.Jobs = None,
    max_failures: options.MaxFailures = "0",
    dry_run: options.DryRun = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    version: options.Version = False,
    **settings: Any,
) -> None:
    """Draw a contact sheet, with each window beside the composite.

    On DICOM it takes the flags of `convert`, and converts only a sample, which is not kept.
    """
    with open_console(quiet, verbose, as_json, max_failures, unit="image") as console:
        from medprep.tasks.preview import preview as draw

        summary = draw(
            src,
            recipe,
            masks=masks,
            boxes=boxes,
            count=count,
            tile=tile,
            key_file=key_file,
            exclude=exclude,
            out=out,
            jobs=jobs,
            dry_run=dry_run,
            progress=console.progress,
            **settings,
        )
        console.conclude(summary, *(["Dry run: nothing written."] if dry_run else []))
