"""What makes a function a command: the flags that all commands share, and a console."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from typer import Option

from medprep.cli import options
from medprep.cli.console import open_console
from medprep.recipe import DEFAULTS, SETTINGS
from medprep.settings import flag_of

Command = Callable[..., None]


def command(
    unit: str | None = None, settings: Iterable[str] = (), max_failures: bool = True
) -> Callable[[Command], Command]:
    """Return a decorator for a function whose parameters are a console and the command's flags.

    The function finds what the user gave in `console.arguments`, as the keywords of the Python
    function of the same name.

    Args:
        unit: What the command counts, such as "file" or "row". None if it counts nothing.
        settings: The settings of `Recipe` that become flags too.
        max_failures: Whether a command that counts takes `--max-failures`.
    """

    def decorate(function: Command) -> Command:
        _, *own = inspect.signature(function).parameters.values()
        own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
        shared = [
            _parameter("max_failures", options.MaxFailures, "0"),
            _parameter("jobs", options.Jobs, None),
            _parameter("dry_run", options.DryRun, False),
            _parameter("as_json", options.Json, False),
            _parameter("quiet", options.Quiet, False),
            _parameter("verbose", options.Verbose, False),
            _parameter("version", options.Version, False),
        ][0 if unit and max_failures else 1 :]
        from_recipe = [_setting_flag(name) for name in settings if SETTINGS[name].has_flag]
        parameters = [*own[:2], *from_recipe, *own[2:], *shared]

        @functools.wraps(function)
        def run(
            quiet: bool,
            verbose: bool,
            as_json: bool,
            version: bool,
            max_failures: str = "0",
            **flags: Any,
        ) -> None:
            with open_console(quiet, verbose, as_json, max_failures, unit or "file") as console:
                console.arguments = {k: v for k, v in flags.items() if v not in (None, [])}
                function(console, **{parameter.name: flags[parameter.name] for parameter in own})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _setting_flag(name: str) -> inspect.Parameter:
    declared, default, flag = SETTINGS[name], DEFAULTS[name], flag_of(name)
    kind: Any = list[str] if declared.repeatable else str
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    if isinstance(default, bool):
        kind, flag, shown = bool, f"{flag}/--no-{flag[2:]}", default and "on"
    option = Option(
        *filter(None, (flag, declared.short)),
        metavar=declared.metavar or None,
        help=declared.help + (f" Default: {shown}." if shown else ""),
        show_default=False,
        rich_help_panel=declared.group,
    )
    return _parameter(name, Annotated[kind | None, option], None)


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=annotation)
