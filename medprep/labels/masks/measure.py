"""Finds the sizes of the images that a table's ids name, reading as few headers as it can."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from medprep.labels.masks.sizes import image_sizes, list_files
from medprep.labels.runs.codec import Size
from medprep.privacy.identifiers import UID
from medprep.runner.pool import Pool
from medprep.store.destination import Destination
from medprep.tables.matching import match_ids, without_extension

log = logging.getLogger(__name__)

_MOST_FILES_BESIDE = 1_000_000
_OUTPUT_FOLDERS = ("masks", "png", "jpg", "npy", "json")


def measure_images(
    folder: Path, ids: list[str], pool: Pool, *, thorough: bool, is_named: bool
) -> dict[str, dict[Size, str]]:
    """For each id with images: their sizes, with a file of each.

    `thorough` opens every file if the ids are UIDs and file names do not account for them all.
    """
    paths = list(list_files(folder) if is_named else _files_beside(folder))
    matching = match_ids(ids, [{"source": path} for path in paths])
    unnamed = (i for i in ids if i not in matching.found and i not in matching.ambiguous)
    if thorough and any(UID.fullmatch(without_extension(i)) for i in unnamed):
        images = image_sizes(folder, pool, wanted=set(paths).__contains__)
        paths = [image.source for image in images]
        matching = match_ids(
            ids, [{"source": i.source, "SOPInstanceUID": i.sop_uid} for i in images]
        )
    else:
        named = {paths[p] for ps in (matching.found | matching.ambiguous).values() for p in ps}
        images = image_sizes(folder, pool, wanted=named.__contains__) if named else []
    sizes = {image.source: (image.rows, image.columns) for image in images}
    found = {
        image_id: measured
        for image_id, places in (matching.found | matching.ambiguous).items()
        if (measured := {sizes[paths[p]]: paths[p] for p in places if paths[p] in sizes})
    }
    if found:
        example = folder / next(iter(next(iter(found.values())).values()))
        counts = f"{len(found):,} of {len(set(ids)):,}"
        log.info("Found images for %s ids by %s, such as %s.", counts, matching.way, example)
    return found


def _files_beside(folder: Path) -> Iterator[str]:
    is_output = _output_test(folder)
    files = list_files(folder)
    yield from (p for p in islice(files, _MOST_FILES_BESIDE) if not is_output(p.rpartition("/")[0]))
    if next(files, None):
        log.warning("Gave up looking for images under %s. Name their folder with --images.", folder)


def _output_test(root: Path) -> Callable[[str], bool]:
    """Masks and converted images are named like their sources, and may have been resized."""

    @cache
    def is_output(folder: str) -> bool:
        parent, _, name = folder.rpartition("/")
        for output in filter(name.endswith, _OUTPUT_FOLDERS):
            if Destination.of_table(root / folder, output).owns(output):
                return True
        return bool(parent) and is_output(parent)

    return is_output
