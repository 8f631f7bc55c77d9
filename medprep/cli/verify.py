"""`medprep verify`."""

from typing import Annotated

from typer import Argument

import medprep
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
    medprep verify datamount/train_images_manifest.csv
    medprep verify datamount/rle_masks.csv
"""


@command(unit="output", max_failures=False)
def verify(
    console: Console,
    manifest: Annotated[
        str,
        Argument(metavar="MANIFEST", help="The table of convert, masks, patches, seg or export."),
    ],
) -> None:
    """Check every output against its recorded size and hash."""
    summary = medprep.verify(**console.arguments, progress=console.progress)
    advice = ["Run the command that made them again: it redoes only these."]
    console.conclude(summary, *(advice if summary.failed and not console.is_dry_run else []))
