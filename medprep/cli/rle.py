"""`medprep rle`."""

from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options, rle_options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
medprep rle predictions --dialect uwmgi --out submission.csv
medprep rle predictions --images test_manifest.csv --threshold 0.5 --min-area 200
medprep rle predictions --layout labels --class liver --class tumour
medprep rle train_masks.csv --dialect coco
"""

_FILES, _BACK = "A folder's files", "Back to source pixels"

Layout = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="binary (default), labels, channels or instances.",
        rich_help_panel=_FILES,
    ),
]
Classes = Annotated[
    list[str] | None,
    Option(
        "--class",
        metavar="NAME",
        help="Name the next label or channel.",
        rich_help_panel=_FILES,
    ),
]
Threshold = Annotated[
    float | None,
    Option(
        metavar="VALUE",
        help="The files hold probabilities, and pixels above this are in the mask.",
        rich_help_panel=_FILES,
    ),
]


@command(unit="file")
def rle(
    console: Console,
    masks: Annotated[str, Argument(metavar="MASKS", help="A folder of masks, or a masks.csv.")],
    dialect: rle_options.Dialect = None,
    order: rle_options.Order = None,
    base: rle_options.Base = None,
    relative: rle_options.Relative = None,
    layout: Layout = None,
    classes: Classes = None,
    threshold: Threshold = None,
    min_area: Annotated[
        int | None,
        Option(
            metavar="PIXELS",
            help="Remove connected parts with fewer source pixels than this.",
            rich_help_panel=_FILES,
        ),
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
) -> None:
    """Encode masks or predictions as a table of runs."""
    console.conclude(medprep.rle(**console.arguments, progress=console.progress))
