import json
import sys
from typing import Annotated, Any

from typer import Argument

from medprep.cli import options
from medprep.cli.console import open_console
from medprep.cli.settings import with_settings

EXAMPLES = """
    medprep header 1.dcm
    medprep header 1.dcm --privacy keep
"""


def _header(
    file: Annotated[str, Argument(metavar="FILE", help="A DICOM file.")],
    key_file: options.KeyFile = None,
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
    **settings: Any,
) -> None:
    """Print one file's header as JSON."""
    with open_console(quiet, verbose):
        from medprep.tasks.header import header as task

        values = task(file, key_file=key_file, **settings)
        is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
        lines = (
            f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=not is_utf8)}"
            for k, v in values.items()
        )
        print("{\n" + ",\n".join(lines) + "\n}", flush=True)


header = with_settings(_header, ["privacy", "keep_tag"])
