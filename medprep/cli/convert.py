from pathlib import Path
from typing import Annotated, Any

from typer import Option

from medprep.cli import options
from medprep.cli.console import open_console
from medprep.cli.settings import RecipeName, with_settings
from medprep.summary import Summary

EXAMPLES = """
    medprep convert datamount/train_images
    medprep convert datamount/train_images -f png -w brain -w subdural -w bone --size 384
    medprep convert datamount/train_images -w soft-tissue --neighbours=-1,0,1
    medprep convert export.zip -f h5 -w none --where Modality=CT --out volumes
"""
_SCALE = "Scale"

Exclude = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Leave out what FILE lists: a path, glob, patient id or UID a line.",
        rich_help_panel="Selection",
    ),
]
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
    str, Option(metavar="cpu", help="Where frames are decoded.", rich_help_panel=_SCALE)
]


@with_settings
def convert(
    src: options.Source,
    recipe: RecipeName = None,
    key_file: options.KeyFile = None,
    exclude: Exclude = None,
    limit: Limit = None,
    shard: Shard = None,
    index: Index = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    out: options.Out = None,
    jobs: options.Jobs = None,
    force: options.Force = False,
    prune: options.Prune = False,
    timeout: options.Timeout = None,
    max_failures: options.MaxFailures = "0",
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
    **settings: Any,
) -> None:
    """Convert DICOM to images or volumes, headers and a manifest.

    A second run does only what is left.
    """
    with open_console(quiet, verbose, as_json, max_failures) as console:
        from medprep.tasks.convert import convert as task

        summary = task(
            src,
            recipe,
            out=out,
            key_file=key_file,
            exclude=exclude,
            limit=limit,
            force=force,
            prune=prune,
            dry_run=dry_run,
            jobs=jobs,
            timeout=timeout,
            shard=shard,
            index=index,
            scheduler=scheduler,
            device=device,
            progress=console.progress,
            **settings,
        )
        lines = [_estimate(summary)] if dry_run else []
        if shard and dry_run:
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
