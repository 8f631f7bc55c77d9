"""`medprep recipes`: the recipes and window presets that come with medprep."""

import tomllib
from dataclasses import dataclass

from medprep.conversion.options import RecipesOptions
from medprep.options import command
from medprep.recipe_files import builtin_names, find_recipe
from medprep.windows import PRESETS


@dataclass(frozen=True)
class RecipeList:
    """What `recipes` returns."""

    recipes: dict[str, str]  # name and description
    windows: dict[str, tuple[int, int]]  # name, level and width
    text: str = ""  # the file of the one recipe that was asked for


@command(RecipesOptions)
def recipes(options: RecipesOptions) -> RecipeList:
    """Return them, with the file of the one that was named as `text`, and print nothing.

    >>> recipes().windows["brain"]
    (40, 80)
    """
    described = {
        builtin: tomllib.loads(find_recipe(builtin).read_text("utf-8"))["description"]
        for builtin in builtin_names()
    }
    text = find_recipe(options.name).read_text("utf-8") if options.name else ""
    return RecipeList(described, dict(PRESETS), text)
