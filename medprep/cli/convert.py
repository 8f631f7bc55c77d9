"""`medprep convert`."""

from typing import Annotated, Any

from typer import Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console
from medprep.recipe import SETTINGS
from medprep.summary import Summary

EXAMPLES = """
    medprep convert datamount/train_images
    medprep convert datamount/train_images -f png -w brain -w subdural -w bone --size 384
    medprep convert datamount/train_images -w soft-tissue --neighbours=-1,0,1
    medprep convert export.zip -f h5 -w none --where Modality=CT --out volumes
"""
_SCALE = "Scale"

Limit = Annotated[
    int | None,
    Option(metavar="N", help="Take only the first N image files.", rich_help_panel="Selection"),
]
Shard = Annotated[
    str | None,
    Option(
        metavar="I/N|auto",
        help="Do share I (from 0) of N; then `merge`. auto reads SLURM's variables, or RANK.",
        rich_help_panel=_SCALE,
    ),
]
Index = Annotated[
    str | None,
    Option(
        metavar="INDEX.csv",
        help="From `scan`: saves each shard reading every header to find the stacks.",
        rich_help_panel=_SCALE,
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.", rich_help_panel=_SCALE)
]
Device = Annotated[
    str, Option(hidden=True)  # only `cpu`, for scripts that give it
]


@command(unit="file", settings=SETTINGS)
def convert(
    console: Console,
    src: options.Source,
    recipe: options.RecipeName = None,
    key_file: options.KeyFile = None,
    exclude: options.Exclude = None,
    id_column: options.IdColumn = None,
    limit: Limit = None,
    shard: Shard = None,
    index: Index = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    out: options.Out = None,
    force: options.Force = False,
    prune: options.Prune = False,
    timeout: options.Timeout = None,
) -> None:
    """Convert DICOM to images or volumes, headers and a manifest.

    A second run does only what is left.
    """
    summary = medprep.convert(**console.arguments, progress=console.progress)
    lines = [_estimate(summary)] if console.is_dry_run else []
    if shard and console.is_dry_run:
        lines.append("That is for all shards together.")
    elif shard:
        lines.append("When all shards are done, `medprep merge` writes the manifest.")
    console.conclude(summary, *lines)


def _estimate(summary: Summary) -> str:
    details: dict[str, Any] = summary.details
    files = ", ".join(f"{count:,} {format}" for format, count in details["files"].items())
    free = f" ({_size(details['free_bytes'])} free)" if details["free_bytes"] else ""
    return f"Would write {files}: about {_size(details['estimated_bytes'])}{free}."


def _size(count: int) -> str:
    unit, name = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"
