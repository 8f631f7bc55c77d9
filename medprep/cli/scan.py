"""`medprep scan`."""

from typing import Annotated, Any

from typer import Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console, describe_finding
from medprep.summary import counted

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


@command(unit="file", settings=["input", "stack_by", "privacy"])
def scan(
    console: Console,
    src: options.Source,
    tag: Tag = None,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    force: options.Force = False,
    timeout: options.Timeout = None,
) -> None:
    """Index a tree from its headers alone, and say what is in it."""
    from medprep.inputs.dicom.dictionary import syntax_name

    summary = medprep.scan(**console.arguments, progress=console.progress)
    found: dict[str, Any] = summary.details
    syntaxes = {syntax_name(uid): count for uid, count in found["syntaxes"].items()}
    console.conclude(
        summary,
        " ".join(f"{name.title()}: {found[name]:,}." for name in ("patients", "studies", "stacks")),
        *(describe_finding(one, counted(one.count, "stack")) for one in found["stack_findings"]),
        _counts("Modalities", found["modalities"]),
        _counts("Syntaxes", syntaxes),
        _counts("Sizes", found["sizes"]),
        *([_label_line(found["label_files"])] if found["label_files"] else []),
    )


def _counts(title: str, counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_MOST_KINDS]]
    rest = len(counts) - len(shown)
    return f"{title}: {', '.join(shown)}" + (f", and {rest} more" if rest else "")


def _label_line(counts: dict[str, int]) -> str:
    return f"{_counts('Label files', counts)}. `medprep masks` reads them."
