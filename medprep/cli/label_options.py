"""The flags that the commands for labels share."""

from typing import Annotated, Any

from typer import Option

from medprep.labels import DIALECTS

_PANEL, FILES = "Dialect", "A folder's files"


def flag(metavar: str, help: str, panel: str, *names: str) -> Any:
    """Return a flag that takes a value. Without `names`, it is named after its parameter."""
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


Dialect = Annotated[str | None, flag("NAME", ", ".join(DIALECTS) + ".", _PANEL, "--dialect")]
Order = Annotated[
    str | None, flag("row|column", "Whether runs go along rows or down columns.", _PANEL, "--order")
]
Base = Annotated[int | None, flag("0|1", "The number of the first pixel.", _PANEL, "--base")]
Relative = Annotated[
    bool | None,
    Option(
        "--relative/--absolute",
        help="Whether a start counts from the end of the run before.",
        rich_help_panel=_PANEL,
    ),
]
Layout = Annotated[
    str | None, flag("NAME", "binary (default), labels, channels or instances.", FILES)
]
Classes = Annotated[
    list[str] | None, flag("NAME", "Name the next label or channel.", FILES, "--class")
]
Threshold = Annotated[
    float | None,
    flag("VALUE", "The files hold probabilities, and pixels above this are in the mask.", FILES),
]
