"""`medprep rle`."""

from typing import Annotated

from typer import Argument

import medprep
from medprep.cli import label_options, options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.cli.label_options import flag

EXAMPLES = """
medprep rle predictions --dialect uwmgi --out submission.csv
medprep rle predictions --images test_manifest.csv --threshold 0.5 --min-area 200
medprep rle predictions --layout labels --class liver --class tumour
medprep rle train_masks.csv --dialect coco
"""

_BACK = "Back to source pixels"


@command(unit="file")
def rle(
    console: Console,
    masks: Annotated[str, Argument(metavar="MASKS", help="A folder of masks, or a masks.csv.")],
    dialect: label_options.Dialect = None,
    order: label_options.Order = None,
    base: label_options.Base = None,
    relative: label_options.Relative = None,
    layout: label_options.Layout = None,
    classes: label_options.Classes = None,
    threshold: label_options.Threshold = None,
    min_area: Annotated[
        int | None,
        flag(
            "PIXELS",
            "Remove connected parts with fewer source pixels than this.",
            label_options.FILES,
        ),
    ] = None,
    images: Annotated[
        str | None, flag("MANIFEST", "The converted images that the masks lie on.", _BACK)
    ] = None,
    id_column: Annotated[
        str | None, flag("NAME", "The manifest's column to take ids from.", _BACK)
    ] = None,
    source_size: Annotated[
        str | None, flag("HxW", "Without a manifest: the size to go back to.", _BACK)
    ] = None,
    fit: Annotated[
        str, flag("pad|stretch|crop", "How the images were resized from it.", _BACK)
    ] = "pad",
    out: Annotated[
        str | None, flag("FILE", "The table to write.", options.RUNNING, "--out", "-o")
    ] = None,
) -> None:
    """Encode masks or predictions as a table of runs."""
    console.conclude(medprep.rle(**console.arguments, progress=console.progress))
