"""Reads `recipe.toml`, which `convert` writes beside its manifest."""

from typing import Any, NamedTuple

from medprep.converted.layout import RECIPE
from medprep.errors import UsageError
from medprep.recipe import Recipe
from medprep.recipe_files import parse_recipe
from medprep.store.destination import Destination

FIRST_LINE = "# Written by medprep convert. To convert in the same way: --recipe THIS_FILE\n"


class SavedRecipe(NamedTuple):
    """What `recipe.toml` says."""

    recipe: Recipe
    options: dict[str, Any]  # of the run: those that a recipe does not hold, such as `exclude`
    is_signed: bool  # it starts as medprep's own do


def read_recipe(destination: Destination) -> SavedRecipe:
    """Return the recipe that an output was made with."""
    where = destination.locate(RECIPE)
    try:
        with destination.disk.open(destination.path(RECIPE)) as file:
            data = file.read()
    except OSError as error:
        raise UsageError(
            f"Cannot read {where}: {error.strerror}. Keep it beside the manifest; "
            "`medprep convert` writes it again."
        ) from error
    settings, options = parse_recipe(data, where)
    return SavedRecipe(Recipe().replace(**settings), options, data.startswith(FIRST_LINE.encode()))
