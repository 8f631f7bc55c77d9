"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from medprep.version import __version__

RUNNING = "Running"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"medprep {__version__}")
        raise typer.Exit


Source = Annotated[str, Argument(metavar="SRC", help="A folder, one file, a .zip, or a URL.")]
Version = Annotated[
    bool,
    Option(
        "--version",
        callback=_print_version,
        is_eager=True,
        help="Print the version.",
        rich_help_panel=RUNNING,
    ),
]
Out = Annotated[
    str | None,
    Option(
        "--out",
        "-o",
        metavar="DIR",
        help="Write into this folder, and not beside the input.",
        rich_help_panel=RUNNING,
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help="Worker processes. Default: the cores that this process may use.",
        rich_help_panel=RUNNING,
    ),
]
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Say what would be done, and write nothing.", rich_help_panel=RUNNING),
]
Force = Annotated[bool, Option("--force", help="Redo finished work.", rich_help_panel=RUNNING)]
Prune = Annotated[
    bool,
    Option(
        "--prune",
        help="Remove outputs whose source is gone or whose format is no longer asked for.",
        rich_help_panel=RUNNING,
    ),
]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        help="Fail a file that takes longer. Default: 300 for each frame.",
        rich_help_panel=RUNNING,
    ),
]
MaxFailures = Annotated[
    str,
    Option(
        "--max-failures",
        metavar="N|N%",
        help="Exit 0 even if this many inputs failed.",
        rich_help_panel=RUNNING,
    ),
]
KeyFile = Annotated[
    Path | None,
    Option(
        "--key-file",
        metavar="FILE",
        help="The secret from which pseudonyms are made.",
        rich_help_panel="Headers and privacy",
    ),
]
Quiet = Annotated[
    bool, Option("--quiet", "-q", help="Print only warnings and failures.", rich_help_panel=RUNNING)
]
Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Print details and tracebacks.", rich_help_panel=RUNNING)
]
Json = Annotated[
    bool, Option("--json", help="Print the summary to stdout as JSON.", rich_help_panel=RUNNING)
]
Exclude = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Leave out what FILE lists: a path, glob, patient id or UID a line.",
        rich_help_panel="Selection",
    ),
]
RecipeName = Annotated[
    str | None,
    Option(
        "--recipe",
        "-r",
        metavar="NAME|FILE.toml",
        help="Settings from a recipe; flags override it. `medprep recipes` lists them.",
        rich_help_panel="Output",
    ),
]
IdColumn = Annotated[
    list[str] | None,
    Option(
        "--id-column",
        metavar="NAME",
        help="The column that says which image a row is about. Repeat it for a key of several.",
        rich_help_panel="Columns",
    ),
]
