"""Gives a command a flag for each setting of `Recipe`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from typer import Option

from medprep.recipe import DEFAULTS, SETTINGS
from medprep.settings import flag_of

Command = Callable[..., None]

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


def with_settings(command: Command, names: Iterable[str] = SETTINGS) -> Command:
    """The command's `**settings` become flags. It receives only those that the user gave."""
    signature = inspect.signature(command)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
    flags = [_flag(name) for name in names]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        command(**{k: v for k, v in given.items() if k not in SETTINGS or v not in (None, [])})

    parameters = [*own[:2], *flags, *own[2:]]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _flag(name: str) -> inspect.Parameter:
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
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
