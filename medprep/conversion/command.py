"""`medprep.convert`: checks what it was asked, and picks the kind of run."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from medprep.conversion.exclusions import Exclusions
from medprep.conversion.filters import check_keywords
from medprep.conversion.inputs import open_key
from medprep.conversion.options import RunOptions
from medprep.conversion.request import Request
from medprep.conversion.run import convert_tree
from medprep.conversion.saved_settings import refuse_forgotten_settings
from medprep.conversion.shards import convert_shard, parse_shard
from medprep.converted.layout import MANIFEST
from medprep.errors import UsageError, import_extra
from medprep.lists import as_list
from medprep.recipe import Recipe
from medprep.recipe_files import RecipeSource, resolve_recipe
from medprep.runner.workers import Workers
from medprep.sources.kinds import open_tree
from medprep.store.destination import Destination, Location
from medprep.summary import Progress, Summary

log = logging.getLogger(__name__)


def convert(
    src: Location,
    recipe: RecipeSource = None,
    *,
    out: Location | None = None,
    key_file: Location | None = None,
    exclude: Location | None = None,
    id_column: str | Sequence[str] = (),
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
    """Convert DICOM files to images or volumes, with their headers and a manifest.

    A second call does only what is left. A file that fails is counted, and raises nothing.

    Args:
        src: A folder, a file, a zip archive, or the URL of one.
        recipe: A `Recipe`, the name of a built-in one, or the path of a TOML file.
        out: The folder or URL for the outputs. By default they go beside `src`, named after it.
        key_file: The secret for `privacy="pseudonymise"`. It is made if it does not exist.
        exclude: A file with a path, folder, glob, id or UID to leave out on each line.
        id_column: The columns of a `crop` table that name the images, if their names are unusual.
        limit: Take only the first so many image files.
        sample: Convert about so many images from all over the tree, and account for no others.
        force: Redo everything, and replace files that were changed or are not medprep's.
        prune: Remove earlier outputs of files that are gone or excluded, or in other formats.
        dry_run: Write nothing, and estimate what would be written.
        jobs: The number of worker processes; by default, one for each core.
        timeout: The seconds after which a file that hangs is given up.
        shard: `"I/N"` to do only share I (from 0) of N, or `"auto"`. `merge` then finishes.
        index: The `index.csv` of `scan`, by which shards divide stacks without reading headers.
        scheduler: The address of a Dask cluster to run on.
        device: Only `"cpu"`.
        progress: Called with the files done and the files known so far.
        **settings: Settings of `Recipe`, which override those of `recipe`.

    Returns:
        The number of files by outcome, with the reasons, and where the outputs are.

    >>> convert("sample_data/train_images", out="brain", window="brain", limit=3).ok
    3
    """
    resolved = resolve_recipe(recipe, settings)
    tree, destination = open_tree(src), Destination.for_input(src, out)
    if recipe is None and not settings and not force:
        refuse_forgotten_settings(destination)
    id_columns = as_list(id_column)
    _check_recipe(resolved, key_file, id_columns)
    _check_run(limit, shard, index, prune, device)
    share, crop_table = parse_shard(shard) if shard else None, None
    if resolved.box_table:
        from medprep.conversion.crop_table import CropTable  # loads pandas

        crop_table = CropTable(resolved.box_table, id_columns)
    options = RunOptions(
        src=src,
        exclusions=Exclusions(exclude, src),
        crop_table=crop_table,
        exclude=exclude,
        id_column=id_columns,
        key_file=key_file,
        limit=limit,
        sample=sample,
        force=force,
        prune=prune,
        dry_run=dry_run,
        on_cluster=scheduler is not None,
        progress=progress,
    )
    pseudonyms = open_key(key_file, destination, dry_run)
    request = Request(tree, destination, resolved, pseudonyms, options.exclusions.lines)
    with _workers(request, jobs, timeout, None if dry_run else scheduler) as workers:
        if dry_run:
            from medprep.conversion.estimate import estimate

            return estimate(request, options, workers)
        if share:
            return convert_shard(request, options, workers, share, index)
        return convert_tree(request, options, workers)


def _check_recipe(recipe: Recipe, key_file: Location | None, id_columns: list[str]) -> None:
    recipe.check_formats()
    recipe.check_key(key_file is not None)
    check_keywords(recipe)
    if "nifti" in recipe.format:
        import_extra("nibabel", "nifti", "-f nifti")
    if id_columns and not recipe.box_table:
        raise UsageError("--id-column names columns of a table of boxes: give that with --crop.")
    if recipe.keep_tag and recipe.privacy == "pseudonymise":
        log.warning("--keep-tag keeps %s, which may identify.", ", ".join(recipe.keep_tag))


def _check_run(
    limit: int | None, shard: str | None, index: Location | None, prune: bool, device: str
) -> None:
    if device != "cpu":
        raise UsageError(f"--device {device}: medprep decodes on the CPU only; leave it out.")
    if limit is not None and limit < 1:
        raise UsageError(f"--limit {limit}: give 1 or more.")
    if shard and (prune or limit):
        raise UsageError(
            "A shard sees only its own files: drop --limit, and give --prune to `merge`."
        )
    if index and not shard:
        log.warning("--index only divides stacks among shards; without --shard it is not read.")


def _workers(
    request: Request, jobs: int | None, timeout: float | None, scheduler: str | None
) -> Workers:
    if scheduler is None:
        return Workers(jobs, timeout)
    from medprep.runner.cluster import Cluster

    return Cluster(scheduler, timeout, partial(_what_is_unseen, request))


def _what_is_unseen(request: Request) -> str:
    """On a machine of the cluster: return what it cannot see of the run, or a blank."""
    remedy = "Mount it at the same path on every worker, or use object storage."
    if not request.tree.is_visible():
        return f"cannot see the input. {remedy}"
    if not request.destination.owns(MANIFEST):
        return f"cannot see the output {request.destination.locate('')}. {remedy}"
    return ""
