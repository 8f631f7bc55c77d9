"""The `medprep` command."""

import atexit
import gc
import os
import sys
from collections.abc import Iterable
from importlib import import_module

import typer

from medprep.cli.help import GroupedCommands, GroupedFlags
from medprep.cli.options import Version

# Each is a module of this package, with a function of its name and its `EXAMPLES`.
COMMANDS = {
    **dict.fromkeys(("convert", "scan", "header", "recipes", "merge"), "Images"),
    **dict.fromkeys(("masks", "boxes", "patches"), "Labels"),
    **dict.fromkeys(("folds", "export"), "Training"),
    **dict.fromkeys(("rle", "seg"), "Predictions"),
    **dict.fromkeys(("preview", "report", "verify"), "Checking"),
}


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="medprep",
        cls=GroupedCommands,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def root(version: Version = False) -> None:
        """Turn trees of DICOM files into training data."""

    for name in commands:
        module = import_module(f"medprep.cli.{name}")
        add = app.command(
            name, cls=GroupedFlags, epilog=module.EXAMPLES, rich_help_panel=COMMANDS[name]
        )
        add(getattr(module, name))
    return app


def main() -> None:
    # Its idle threads spin as numpy loads, and on the small matrices of `folds` they only wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage. Searching them, as they load and again at exit,
    # takes the collector 0.2 s, during which no worker runs.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    named = tuple(name for name in COMMANDS if sys.argv[1:2] == [name])
    build_app(named or COMMANDS)(prog_name="medprep")  # building one command starts sooner
