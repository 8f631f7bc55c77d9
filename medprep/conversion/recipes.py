"""`medprep recipes`: the recipes and window presets that come with medprep."""

import tomllib
from dataclasses import dataclass

from medprep.recipe_files import builtin_names, find_recipe
from medprep.windows import PRESETS


@dataclass(frozen=True)
class RecipeList:
    """What `recipes` returns."""

    recipes: dict[str, str]  # name and description
    windows: dict[str, tuple[int, int]]  # name, level and width
    text: str = ""  # the file of the one recipe that was asked for


def recipes(
    name: str | None = None, *, dry_run: bool = False, jobs: int | None = None
) -> RecipeList:
    """Return the built-in recipes and the window presets.

    Args:
        name: A recipe whose file is returned too, as `text`.
        dry_run: Has no effect, as nothing is written. Every command takes it.
        jobs: Has no effect. Every command takes it.

    Example:
        >>> recipes().windows["brain"]
        (40, 80)
    """
    described = {
        builtin: tomllib.loads(find_recipe(builtin).read_text("utf-8"))["description"]
        for builtin in builtin_names()
    }
    text = find_recipe(name).read_text("utf-8") if name else ""
    return RecipeList(described, dict(PRESETS), text)
