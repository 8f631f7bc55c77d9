"""`medprep recipes`."""

from typing import Annotated

from typer import Argument

import medprep
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
    medprep recipes
    medprep recipes rsna-ich > mine.toml
"""


@command()
def recipes(
    console: Console,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A recipe to print.")] = None,
) -> None:
    """List the recipes and window presets, or print one recipe."""
    catalogue = medprep.recipes(**console.arguments)
    if console.as_json:
        console.print_json(catalogue)
    elif name:
        print(catalogue.text, end="")
    else:
        print("Recipes (--recipe NAME):")
        for recipe, description in catalogue.recipes.items():
            print(f"  {recipe:14}{description}")
        print("\nWindows (-w NAME), as level:width in Hounsfield units:")
        for window, (level, width) in catalogue.windows.items():
            print(f"  {window:14}{level}:{width}")
