"""`medprep masks`."""

from typing import Annotated, Any

from typer import Argument, Option

import medprep
from medprep.cli import label_options, options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.cli.label_options import flag
from medprep.errors import UsageError
from medprep.summary import counted

EXAMPLES = """
medprep masks train.csv
medprep masks train.csv --source-size 256x1600 --layout labels
medprep masks train.csv --images train_images_manifest.csv
medprep masks export --list
medprep masks export --images prepared/manifest.csv --class 'tumour=GTV.*'
"""

_SIZE, _FILES, _COLUMNS, _CLASSES = "Size", "Files", "Columns", "Classes"


@command(unit="mask")
def masks(
    console: Console,
    table: Annotated[
        str,
        Argument(
            metavar="SRC",
            help="A table of runs, COCO JSON, a label file (RTSTRUCT, SEG, NIfTI, NRRD, PNG), "
            "or a folder that is searched for label files.",
        ),
    ],
    images: Annotated[
        str | None,
        flag(
            "DIR|MANIFEST",
            "The images, for their sizes. With a manifest, masks land on the converted ones. "
            "Default: look beside the table.",
            _SIZE,
            "--images",
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        flag(
            "NAME=PATTERN",
            "Join the structures whose whole name fits a regular expression, or that have "
            "this value, as one class. Repeat it; the others are left out.",
            _CLASSES,
            "--class",
        ),
    ] = None,
    list: Annotated[
        bool,
        Option(
            "--list",
            help="Print each structure's name and how many patients have it. Write nothing.",
            rich_help_panel=_CLASSES,
        ),
    ] = False,
    threshold: Annotated[
        float | None,
        flag(
            "SHARE", "Of the maximum, from which a fractional label counts. Default: 0.5.", _CLASSES
        ),
    ] = None,
    no_images: Annotated[
        bool, Option("--no-images", help="Do not look beside the table.", rich_help_panel=_SIZE)
    ] = False,
    source_size: Annotated[str | None, flag("HxW", "What the runs were counted on.", _SIZE)] = None,
    size: Annotated[str | None, flag("N|HxW", "Resize the masks.", _SIZE)] = None,
    fit: Annotated[str, flag("pad|stretch|crop", "How, as in convert.", _SIZE)] = "pad",
    dialect: label_options.Dialect = None,
    order: label_options.Order = None,
    base: label_options.Base = None,
    relative: label_options.Relative = None,
    layout: Annotated[
        str,
        flag(
            "NAME",
            "binary: a file for each id and class. labels: a value a class. "
            "channels: a channel a class. instances: a value a row.",
            _FILES,
        ),
    ] = "binary",
    format: Annotated[
        str,
        flag(
            "png|npy|h5|nifti",
            "nifti has a file for each stack, and the others one for each image.",
            _FILES,
            "--format",
            "-f",
        ),
    ] = "png",
    skip_empty: Annotated[
        bool,
        Option("--skip-empty", help="Write no file for an empty mask.", rich_help_panel=_FILES),
    ] = False,
    id_column: options.IdColumn = None,
    class_column: Annotated[
        str | None, flag("NAME", "The classes. Name the id column to split id_class.", _COLUMNS)
    ] = None,
    rle_column: Annotated[
        list[str] | None, flag("NAME", "The runs. Repeat it for a column a class.", _COLUMNS)
    ] = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    force: options.Force = False,
    prune: options.Prune = False,
) -> None:
    """Make mask files from runs, COCO, RTSTRUCT, SEG, NIfTI, NRRD or PNG."""
    if console.arguments.pop("no_images") and images:
        raise UsageError("Give --images or --no-images, not both.")
    console.arguments["images"] = images or not no_images
    if list:
        console.unit = "file"
    summary = medprep.masks(**console.arguments, progress=console.progress)
    if list and not console.as_json:
        console.close_bar()
        _print_structures(summary.details)
    console.conclude(summary, *_remarks(summary.details, console.is_dry_run))


def _print_structures(details: dict[str, Any]) -> None:
    print(f"{details['counted']:>8}  structure")
    for name, count in details["structures"].items():
        print(f"{count:>8,}  {name if name.isprintable() else ascii(name)}")


def _remarks(details: dict[str, Any], dry_run: bool) -> list[str]:
    lines = []
    if values := details.get("values"):
        lines.append("Values: " + ", ".join(f"{v} {name or 'mask'}" for name, v in values.items()))
    if lost := details.get("pixels_lost_to_overlap"):
        lines.append(f"Lost to overlap: {counted(lost, 'pixel')}. --layout binary keeps them.")
    if lost := details.get("pixels_lost_to_cropping"):
        lines.append(f"Lost to cropping: {counted(lost, 'source pixel')}.")
    for unit in ("contour", "voxel"):
        if lost := details.get(f"{unit}s_off_images"):
            lines.append(f"Off the images: {counted(lost, unit)}.")
    if lacking := details.get("lacking"):
        counts = (f"{name} ({count:,})" for name, count in lacking.items())
        lines.append(f"Classes that some stacks or images lack: {', '.join(counts)}.")
    if dry_run and "files_to_make" in details:
        to_make, to_remove = counted(details["files_to_make"], "file"), details["files_to_remove"]
        lines.append(f"{to_make} to make, {to_remove:,} to remove.")
    return lines
