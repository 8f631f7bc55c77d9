from typing import Annotated

from typer import Argument

from medprep.cli import options
from medprep.cli.console import open_console

EXAMPLES = """
    medprep verify datamount/train_images_manifest.csv
    medprep verify datamount/rle_masks.csv
"""


def verify(
    manifest: Annotated[str, Argument(metavar="MANIFEST", help="A manifest.csv or a masks.csv.")],
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
) -> None:
    """Check every output against its recorded size and hash."""
    with open_console(quiet, verbose, as_json, unit="output") as console:
        from medprep.tasks.verify import verify as task

        summary = task(manifest, dry_run=dry_run, jobs=jobs, progress=console.progress)
        advice = ["Run the command that made them again: it redoes only these."]
        console.conclude(summary, *(advice if summary.failed and not dry_run else []))
