from typing import Annotated, Any

from typer import Option

from medprep.cli import options
from medprep.cli.console import open_console, plural
from medprep.cli.settings import with_settings

EXAMPLES = """
    medprep scan datamount/train_images
    medprep scan export.zip --tag SeriesDescription --tag SliceThickness --out index
"""
_MOST_KINDS = 6

Tag = Annotated[
    list[str] | None,
    Option(
        metavar="KEYWORD", help="Add this attribute as a column, whatever it holds. Repeatable."
    ),
]


def _scan(
    src: options.Source,
    tag: Tag = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    jobs: options.Jobs = None,
    force: options.Force = False,
    timeout: options.Timeout = None,
    max_failures: options.MaxFailures = "0",
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
    **settings: Any,
) -> None:
    """Index a tree from its headers alone, and say what is in it."""
    with open_console(quiet, verbose, as_json, max_failures) as console:
        from medprep.dicom.dictionary import syntax_name
        from medprep.tasks.scan import scan as task

        summary = task(
            src,
            out=out,
            tag=tag or (),
            key_file=key_file,
            force=force,
            dry_run=dry_run,
            jobs=jobs,
            timeout=timeout,
            progress=console.progress,
            **settings,
        )
        found: dict[str, Any] = summary.details
        syntaxes = {syntax_name(uid): count for uid, count in found["syntaxes"].items()}
        console.conclude(
            summary,
            " ".join(
                f"{name.title()}: {found[name]:,}." for name in ("patients", "studies", "stacks")
            ),
            *(
                f"  {one.code} ({plural(one.count, 'stack')}), e.g. {one.example}: {one.message}"
                for one in found["stack_findings"]
            ),
            _counts("Modalities", found["modalities"]),
            _counts("Syntaxes", syntaxes),
            _counts("Sizes", found["sizes"]),
        )


def _counts(title: str, counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_MOST_KINDS]]
    rest = len(counts) - len(shown)
    return f"{title}: {', '.join(shown)}" + (f", and {rest} more" if rest else "")


scan = with_settings(_scan, ["input", "privacy"])
