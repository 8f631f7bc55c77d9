"""`medprep rle`."""

from typing import Annotated

from typer import Argument, Option

from medprep.cli import options, rle_options
from medprep.cli.console import open_console

EXAMPLES = """
medprep rle predictions --dialect uwmgi --out submission.csv
medprep rle predictions --images test_manifest.csv --threshold 0.5
medprep rle predictions --layout labels --class liver --class tumour
medprep rle train_masks.csv --dialect coco
"""

_FILES, _BACK = "A folder's files", "Back to source pixels"


def rle(
    masks: Annotated[str, Argument(metavar="MASKS", help="A folder of masks, or a masks.csv.")],
    dialect: rle_options.Dialect = None,
    order: rle_options.Order = None,
    base: rle_options.Base = None,
    relative: rle_options.Relative = None,
    layout: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="binary (default), labels, channels or instances.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME",
            help="Name the next label or channel.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="VALUE", help="Pixels above this are in the mask.", rich_help_panel=_FILES),
    ] = None,
    images: Annotated[
        str | None,
        Option(
            metavar="MANIFEST",
            help="The converted images that the masks lie on.",
            rich_help_panel=_BACK,
        ),
    ] = None,
    id_column: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The manifest's column to take ids from.", rich_help_panel=_BACK
        ),
    ] = None,
    source_size: Annotated[
        str | None,
        Option(
            metavar="HxW", help="Without a manifest: the size to go back to.", rich_help_panel=_BACK
        ),
    ] = None,
    fit: Annotated[
        str,
        Option(
            metavar="pad|stretch|crop",
            help="How the images were resized from it.",
            rich_help_panel=_BACK,
        ),
    ] = "pad",
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            metavar="FILE",
            help="The table to write.",
            rich_help_panel=options.RUNNING,
        ),
    ] = None,
    max_failures: options.MaxFailures = "0",
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    version: options.Version = False,
) -> None:
    """Encode masks or predictions as a table of runs."""
    with open_console(quiet, verbose, as_json, max_failures) as console:
        from medprep.tasks.rle import rle as encode

        summary = encode(
            masks,
            out=out,
            dialect=dialect,
            order=order,
            base=base,
            relative=relative,
            layout=layout,
            classes=classes or (),
            threshold=threshold,
            images=images,
            id_column=id_column,
            source_size=source_size,
            fit=fit,
            dry_run=dry_run,
            jobs=jobs,
            progress=console.progress,
        )
        console.conclude(summary, *(["Dry run: nothing written."] if dry_run else []))
