"""Keeps an output folder honest: whose it is, how it was made, and under what privacy."""

import logging
from collections.abc import Mapping
from typing import Any

from medprep.conversion.leftovers import FOLDERS, remove_parts, sweep, tidy
from medprep.conversion.request import DATASET, Request
from medprep.conversion.state import State, runs_in
from medprep.dicom.allowed import TECHNICAL
from medprep.errors import UsageError
from medprep.recipe import SETTINGS, Recipe
from medprep.recipe_files import all_settings, parse_recipe, recipe_toml
from medprep.records import RunRecord
from medprep.sources.tree import printable
from medprep.store.destination import CLAIMS, STATE, Destination
from medprep.store.journal import Journal

log = logging.getLogger(__name__)

_MARK = "# Written by medprep convert. To convert in the same way: --recipe THIS_FILE\n"
_OF_OTHER_COMMANDS = (
    *("index.csv", "stacks.csv", f"{STATE}/scan", "masks", "masks.csv", f"{STATE}/masks"),
    *("rle.csv", "boxes.csv", "folds.csv", "report.html", "preview.png"),
)


def output_names(recipe: Recipe) -> list[str]:
    single = recipe.h5_layout == "single"
    return [DATASET if single and format == "h5" else format for format in recipe.outputs]


def claim_outputs(destination: Destination, recipe: Recipe) -> None:
    saved = _saved(destination)
    if saved and not destination.owns("recipe.toml"):
        # Its state was deleted, but the output is ours.
        for name in ("recipe.toml", "geometry.jsonl", "manifest.csv", *output_names(saved[0])):
            destination.disk.write(destination.path(f"{CLAIMS}/{name}"), b"")
    destination.claim("recipe.toml", "geometry.jsonl", "manifest.csv", *output_names(recipe))


def refuse_forgotten_settings(destination: Destination) -> None:
    """For a run that was given no settings at all."""
    saved = _saved(destination)
    used = [*saved[0].changed_settings(), *({"crop"} & saved[1].keys())] if saved else []
    if used:
        raise UsageError(
            f"This output was made with other settings ({', '.join(used)}), and none were given. "
            f"Go on with --recipe {destination.locate('recipe.toml')}, or redo it with the "
            "defaults by --force."
        )


def settings_on_record(
    request: Request, choices: Mapping[str, object]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the run's own choices, as the output may show them."""
    settings = all_settings(request.recipe)
    run = {k: v if k == "limit" else printable(str(v)) for k, v in choices.items() if v is not None}
    if request.pseudonyms:  # paths and the values of conditions can identify
        run = {key: value if key == "limit" else "(withheld)" for key, value in run.items()}
        conditions = request.recipe.conditions
        settings["where"] = tuple(str(one) for one in conditions if one.keyword in TECHNICAL)
        if len(settings["where"]) < len(conditions):
            run["where"] = "(withheld)"
    return settings, run


def save_recipe(destination: Destination, settings: dict[str, Any], run: dict[str, Any]) -> None:
    if _saved(destination) != (Recipe().replace(**settings), run):
        text = _MARK + recipe_toml(settings, run)
        destination.disk.write(destination.path("recipe.toml"), text.encode(errors="replace"))


def announce_changes(destination: Destination, before: RunRecord, now: Recipe) -> None:
    """Say which settings changed. A manifest must not outlive the images that it describes."""
    old, new = all_settings(Recipe().replace(**before.settings)), all_settings(now)
    old["crop"] = "a box table" if "crop" in before.choices else old["crop"]
    new["crop"] = "a box table" if now.box_table else new["crop"]
    changed = [name for name in SETTINGS if old[name] != new[name] and name != "where"]
    if changed:
        log.info("Settings changed: %s.", ", ".join(f"{n} {old[n]} -> {new[n]}" for n in changed))
    if any(SETTINGS[name].affects & {*now.outputs} for name in changed):
        destination.disk.remove(destination.path("manifest.csv"))


def guard_pseudonyms(
    request: Request, journal: Journal, prune: bool, dry_run: bool = False
) -> None:
    """Outputs under other names must not stay beside pseudonymised ones, nor join them."""
    destination = request.destination
    if all(run.key == request.key_id for run in runs_in(journal).values()):
        return
    if not prune:
        made = "with another key or without pseudonyms" if request.key_id else "with pseudonyms"
        raise UsageError(
            f"{destination.locate('manifest.csv')} and its images were made {made}, and the two "
            "must not mix. Choose another --out, or add --prune to remove them first."
        )
    if dry_run:
        log.warning("--prune would first remove all earlier outputs, as their names differ.")
        return
    State(journal, request).salvage_the_rest()
    remove_parts(destination)
    tidy(request, journal, set(), set(), prune=True, formats=frozenset())
    for name in ("manifest.csv", "recipe.toml"):
        destination.disk.remove(destination.path(name))
    sweep(destination, "")
    journal.clear()
    if request.key_id:
        refuse_strangers(destination)


def refuse_strangers(destination: Destination) -> None:
    """Before the first pseudonymised run: no file of unknown privacy may lie among its own."""
    disk = destination.disk
    found = (path for folder in FOLDERS for path in disk.files_under(destination.path(folder)))
    joined = destination.path(DATASET)
    if path := joined if disk.exists(joined) else next(found, None):
        raise UsageError(
            f"{disk.locate(path)} is not pseudonymised, and medprep has no record of it. "
            "Move it and its like, or choose another --out."
        )


def warn_of_laxer_tables(destination: Destination) -> None:
    exists = destination.disk.exists
    if found := [destination.locate(n) for n in _OF_OTHER_COMMANDS if exists(destination.path(n))]:
        log.warning(
            "Made before, perhaps without pseudonyms, and left as it is: %s", ", ".join(found)
        )


def refuse_originals(destination: Destination) -> None:
    """For a command that is about to write original ids and paths."""
    if (saved := _saved(destination)) and saved[0].privacy == "pseudonymise":
        raise UsageError(
            f"{destination.locate('manifest.csv')} and its images are pseudonymised, and original "
            "ids must not join them. Add --privacy pseudonymise and its --key-file, or choose "
            "another --out."
        )


def _saved(destination: Destination) -> tuple[Recipe, dict[str, Any]] | None:
    try:
        with destination.disk.open(destination.path("recipe.toml")) as file:
            data = file.read()
        if not (data.startswith(_MARK.encode()) or destination.owns("recipe.toml")):
            return None
        settings, run = parse_recipe(data, "recipe.toml")
        return Recipe().replace(**settings), run
    except (OSError, UsageError):
        return None
