"""`medprep report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medprep.cli import options
from medprep.cli.console import open_console

EXAMPLES = """
medprep report train_images_manifest.csv
medprep report train_images_manifest.csv --folds train_folds.csv --masks rle_masks.csv
"""


def report(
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
    masks: Annotated[
        str | None,
        Option(metavar="MASKS.csv", help="Show overlays and areas of what `medprep masks` wrote."),
    ] = None,
    out: options.Out = None,
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    version: options.Version = False,
) -> None:
    """Write an HTML page on a data set, led by what needs attention."""
    with open_console(quiet, verbose, as_json) as console:
        from medprep.tasks.report import report as make_report

        result = make_report(
            manifest, folds=folds, label=label or (), masks=masks, out=out, dry_run=dry_run
        )
        pressing = [concern for concern in result.concerns if concern.level != "note"]
        for concern in pressing:
            console.say(f"{concern.level}: {concern.title}")
        if not pressing:
            console.say("Nothing was found that needs attention.")
        console.say("Dry run: nothing written." if dry_run else f"Output: {result.outputs[0]}")
        console.print_json(result)
