"""Plain `--help` in groups. Typer's own grouping loads Rich, which triples its time."""

from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from medprep.options import RUNNING


class GroupedCommands(TyperGroup):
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
