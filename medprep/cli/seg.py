"""`medprep seg`."""

from typing import Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.cli.label_options import Classes, Layout, Threshold

EXAMPLES = """
medprep seg predicted --images test_manifest.csv --source test --class liver --class tumour
medprep seg prepared/masks.csv --images prepared/manifest.csv --source export
medprep seg probabilities --images test_manifest.csv --threshold 0.5 -f nifti
"""


@command(unit="stack")
def seg(
    console: Console,
    predictions: Annotated[
        str,
        Argument(
            metavar="PREDICTIONS",
            help="A masks.csv, a folder of masks, or a folder of nnU-Net's label volumes.",
        ),
    ],
    images: Annotated[
        str, Option(metavar="MANIFEST", help="The converted images that they lie on.")
    ],
    source: Annotated[
        str | None,
        Option(metavar="SRC", help="What `convert` read. A SEG refers to its files."),
    ] = None,
    format: Annotated[
        str, Option("--format", "-f", metavar="dicom|nifti", help="The file for each stack.")
    ] = "dicom",
    layout: Layout = None,
    classes: Classes = None,
    threshold: Threshold = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    force: options.Force = False,
    prune: options.Prune = False,
) -> None:
    """Write predictions as DICOM SEG or NIfTI, on the source images' own grid."""
    console.conclude(medprep.seg(**console.arguments, progress=console.progress))
