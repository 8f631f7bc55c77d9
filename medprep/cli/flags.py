"""Makes Typer's parameters from a command's declared options, and lays out their `--help`."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING
from itertools import groupby
from types import NoneType, UnionType
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from medprep.options import RUNNING, SETTINGS_FIELD, Argument, Option, Options
from medprep.recipe import DEFAULTS, SETTINGS
from medprep.settings import Flag, Setting, flag_of
from medprep.version import __version__

_MAX_FAILURES = Option(
    "max_failures", str, "0", Flag("N|N%", "Exit 0 even if this many inputs failed.", RUNNING)
)
_OF_THE_TERMINAL = (
    Option("json", bool, False, Flag("", "Print the summary to stdout as JSON.", RUNNING)),
    Option("quiet", bool, False, Flag("", "Print only warnings and failures.", RUNNING, "-q")),
    Option("verbose", bool, False, Flag("", "Print details and tracebacks.", RUNNING, "-v")),
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"medprep {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option(
        "--version",
        callback=_print_version,
        is_eager=True,
        help="Print the version.",
        rich_help_panel=RUNNING,
    ),
]


def parameters_of(options: type[Options], max_failures: bool) -> list[inspect.Parameter]:
    """Return a parameter for each argument and flag. One that the user leaves out is None."""
    declared = [*_with_settings(options), *[_MAX_FAILURES] * max_failures, *_OF_THE_TERMINAL]
    parameters = [
        _parameter(one.name, Annotated[_type_of(one), made], one.default is MISSING)
        for one in declared
        if (made := _for_typer(one))
    ]
    return [*parameters, _parameter("version", Version, False).replace(default=False)]


def _with_settings(options: type[Options]) -> Iterator[Option]:
    for option in options.declared():
        if option.name != SETTINGS_FIELD:
            yield option
            continue
        for name, setting in SETTINGS.items():
            if setting.has_flag:
                yield Option(name, type(DEFAULTS[name]), DEFAULTS[name], setting)


def _for_typer(option: Option) -> Any:
    declared = option.declared
    if isinstance(declared, Argument):
        return typer.Argument(metavar=declared.metavar, help=declared.help, show_default=False)
    if not isinstance(declared, Flag):
        return None
    name = declared.name or flag_of(option.name)
    if isinstance(declared, Setting) and option.type is bool:  # a recipe may have turned it on
        name += f"/--no-{name[2:]}"
    return typer.Option(
        *filter(None, (name, declared.short)),
        metavar=declared.metavar or None,
        help=declared.help + _default_of(option),
        show_default=False,
        rich_help_panel=declared.group,
    )


def _type_of(option: Option) -> Any:
    """Return what Typer makes of the words. The command's function parses all other text."""
    declared, kind = option.declared, option.type
    kinds = set(get_args(kind) if isinstance(kind, UnionType) else [kind]) - {NoneType}
    if isinstance(declared, Setting):
        return (list[str] if declared.repeatable else bool if kind is bool else str) | None
    if kinds & {Sequence[str], Iterable[str]}:
        return list[str] | None
    return (kinds.pop() if kinds in ({bool}, {int}, {float}) else str) | None


def _default_of(option: Option) -> str:
    default = option.default
    if isinstance(default, bool):
        default = "on" if default and option.type is bool else None
    elif isinstance(default, tuple):
        default = ",".join(map(str, default))
    return "" if default in (None, "", MISSING) else f" Default: {default}."


def _parameter(name: str, annotation: Any, is_required: bool) -> inspect.Parameter:
    default = inspect.Parameter.empty if is_required else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


class GroupedCommands(TyperGroup):
    """Typer's own grouping loads Rich, which triples the time of `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: list[Any] = list(self.commands.values())
        for purpose, members in groupby(commands, lambda command: command.rich_help_panel):
            with formatter.section(f"Commands for {purpose.lower()}"):
                formatter.write_dl([(f"{c.name:8}", c.get_short_help_str(80)) for c in members])


class GroupedFlags(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        titles = list(dict.fromkeys(map(_title, parameters)))
        parameters = sorted(
            parameters, key=lambda p: (_title(p) == RUNNING, titles.index(_title(p)))
        )
        for title, members in groupby(parameters, _title):
            if records := [record for p in members if (record := p.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if self.epilog:
            with formatter.section("Examples"):
                for line in self.epilog.strip().splitlines():
                    formatter.write(f"  {line.strip()}\n")


def _title(parameter: Any) -> str:
    if not isinstance(parameter, TyperOption):
        return "Arguments"
    return RUNNING if parameter.name == "help" else parameter.rich_help_panel or "Options"
