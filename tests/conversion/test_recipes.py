"""Recipes, as Python values and as TOML."""

import pytest

import medprep
from medprep.errors import UsageError
from medprep.recipe_files import all_settings, recipe_toml, resolve_recipe


@pytest.mark.parametrize("name", medprep.recipes().recipes)
def test_every_recipe_is_sound_and_survives_being_saved(tmp_path, name):
    recipe = resolve_recipe(name, {"where": ['SeriesDescription~"\\d" é']})
    recipe.check_formats()
    (tmp_path / "saved.toml").write_text(recipe_toml(all_settings(recipe), {"limit": 3}), "utf-8")
    assert resolve_recipe(tmp_path / "saved.toml", {}) == recipe
    assert "medprep folds" in medprep.recipes(name).text


def test_flags_override_a_recipe():
    recipe = resolve_recipe("rsna-ich", {"window": ["lung"]})
    assert (recipe.window, recipe.repair) == (("-600:1500",), ("wrapped-12bit",))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('windw = "brain"', "Did you mean 'window'"),
        ('stretch = "yes"', "true or false"),
        ("window = [", "not TOML"),
        ("format_version = 2", "upgrade"),
    ],
)
def test_a_bad_recipe_file_is_explained(tmp_path, text, advice):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(UsageError, match=advice):
        resolve_recipe(tmp_path / "bad.toml", {})


def test_a_fingerprint_moves_only_with_settings_that_reach_its_output():
    plain, finer = medprep.Recipe(), medprep.Recipe(quality=99)
    assert plain.fingerprint("jpg") != finer.fingerprint("jpg")
    assert plain.fingerprint("png") == finer.fingerprint("png")
