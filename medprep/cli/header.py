"""`medprep header`."""

import json
import sys
from typing import Annotated

from typer import Argument

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
    medprep header 1.dcm
    medprep header 1.dcm --privacy keep
"""


@command(settings=["privacy", "keep_tag"])
def header(
    console: Console,
    file: Annotated[str, Argument(metavar="FILE", help="A DICOM file.")],
    key_file: options.KeyFile = None,
) -> None:
    """Print one file's header as JSON."""
    values = medprep.header(**console.arguments)
    is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
    lines = (
        f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=not is_utf8)}" for k, v in values.items()
    )
    print("{\n" + ",\n".join(lines) + "\n}", flush=True)
