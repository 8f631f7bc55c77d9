from typing import Annotated

from typer import Argument

from medprep.cli import options
from medprep.cli.console import open_console

EXAMPLES = """
    medprep recipes
    medprep recipes rsna-ich > mine.toml
"""


def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A recipe to print.")] = None,
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
) -> None:
    """List the recipes and window presets, or print one recipe."""
    with open_console(quiet, verbose, as_json) as console:
        from medprep.tasks.recipes import recipes as task

        catalogue = task(name)
        if as_json:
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
