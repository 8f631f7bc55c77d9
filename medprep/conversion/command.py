"""Checks what `convert` was asked, before anything is written."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from medprep.conversion.housekeeping import refuse_forgotten_settings
from medprep.conversion.request import Request
from medprep.conversion.run import Choices, run
from medprep.conversion.selection import Exclusions, check_keywords
from medprep.conversion.shards import parse_shard
from medprep.conversion.sourcing import open_key, output_of
from medprep.errors import UsageError, import_extra
from medprep.recipe import Recipe
from medprep.recipe_files import RecipeSource, resolve_recipe
from medprep.runner.pool import Pool
from medprep.sources.kinds import open_tree
from medprep.store.destination import Location
from medprep.summary import Progress, Summary
from medprep.tables.box_table import read_boxes

if TYPE_CHECKING:
    from medprep.runner.cluster import Cluster

log = logging.getLogger(__name__)


def convert(
    src: Location,
    recipe: RecipeSource = None,
    *,
    out: Location | None = None,
    key_file: Location | None = None,
    exclude: Location | None = None,
    limit: int | None = None,
    sample: int | None = None,
    force: bool = False,
    prune: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    timeout: float | None = None,
    shard: str | None = None,
    index: Location | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
    **settings: Any,
) -> Summary:
    """Convert a folder, a file, a zip or a URL. Other keywords are settings of `Recipe`.

    Failed files are counted in the summary, and raise nothing. `sample` converts only about that
    many images from all over the tree, and accounts for no others.

    >>> convert("train_images", window=["brain"], format="png").failed  # doctest: +SKIP
    0
    """
    resolved = resolve_recipe(recipe, settings)
    _check(resolved, key_file, limit, shard, index, prune, device)
    tree, destination = open_tree(src), output_of(src, out)
    if recipe is None and not settings and not force:
        refuse_forgotten_settings(destination)
    choices = Choices(
        src,
        Exclusions(exclude, src),
        exclude,
        key_file,
        read_boxes(resolved.box_table) if resolved.box_table else None,
        limit,
        sample,
        parse_shard(shard) if shard else None,
        index,
        force,
        prune,
        on_cluster=scheduler is not None,
    )
    destination.disk.writer += f".{choices.shard}" if choices.shard else ""
    check_keywords(resolved)
    pseudonyms = open_key(key_file, destination, dry_run)
    request = Request(tree, destination, resolved, pseudonyms, choices.exclusions.lines)
    with _engine(request, jobs, timeout, None if dry_run else scheduler) as engine:
        if dry_run:
            from medprep.conversion.estimate import estimate

            return estimate(request, choices, engine, progress)
        return run(request, choices, engine, progress)


def _check(
    recipe: Recipe,
    key_file: Location | None,
    limit: int | None,
    shard: str | None,
    index: Location | None,
    prune: bool,
    device: str,
) -> None:
    recipe.check_formats()
    recipe.check_key(key_file is not None)
    if "nifti" in recipe.format:
        import_extra("nibabel", "nifti", "-f nifti")
    if device != "cpu":
        raise UsageError(f"--device {device}: this release decodes on the CPU only; leave it out.")
    if limit is not None and limit < 1:
        raise UsageError(f"--limit {limit}: give 1 or more.")
    if shard and (prune or limit):
        raise UsageError(
            "A shard sees only its own files: drop --limit, and give --prune to `merge`."
        )
    if index and not shard:
        log.warning("--index only divides stacks among shards; without --shard it is not read.")
    if recipe.keep_tag and recipe.privacy == "pseudonymise":
        log.warning("--keep-tag keeps %s, which may identify.", ", ".join(recipe.keep_tag))


def _engine(
    request: Request, jobs: int | None, timeout: float | None, scheduler: str | None
) -> "Pool | Cluster":
    if scheduler is None:
        return Pool(jobs, timeout)
    from medprep.conversion.visibility import what_is_unseen
    from medprep.runner.cluster import Cluster

    return Cluster(scheduler, timeout, partial(what_is_unseen, request))
