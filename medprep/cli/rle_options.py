"""The flags that `masks` and `rle` share."""

from typing import Annotated

from typer import Option

from medprep.labels import DIALECTS

_PANEL = "Dialect"

Dialect = Annotated[
    str | None,
    Option("--dialect", metavar="NAME", help=", ".join(DIALECTS) + ".", rich_help_panel=_PANEL),
]
Order = Annotated[
    str | None,
    Option(
        "--order",
        metavar="row|column",
        help="Whether runs go along rows or down columns.",
        rich_help_panel=_PANEL,
    ),
]
Base = Annotated[
    int | None,
    Option("--base", metavar="0|1", help="The number of the first pixel.", rich_help_panel=_PANEL),
]
Relative = Annotated[
    bool | None,
    Option(
        "--relative/--absolute",
        help="Whether a start counts from the end of the run before.",
        rich_help_panel=_PANEL,
    ),
]
