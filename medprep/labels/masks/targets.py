"""For each image of a table: the size that its runs were counted on, and where its masks land."""

import os
from dataclasses import dataclass
from pathlib import Path

from medprep.errors import InputError, UsageError
from medprep.imaging.placement import Placement, place
from medprep.labels.masks.measure import measure_images
from medprep.labels.masks.names import file_names, is_inside
from medprep.labels.masks.recognise import line_hint
from medprep.labels.readers.run_table import Annotated, RleTable
from medprep.labels.readers.size_table import read_sizes_beside
from medprep.labels.runs.codec import Size
from medprep.labels.runs.dialects import Dialect
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.pool import Pool
from medprep.store.destination import Location
from medprep.tables.converted import Finder, source_size

_NO_SIZE = InputError("no-size", "no image was found for it; give --images or --source-size")


@dataclass(slots=True)
class Target:
    image: Annotated
    id: str
    """As the outputs show it."""
    name: str = ""
    size: Size | None = None
    size_from: str = ""  # the images, the table, the dialect or --source-size
    placement: Placement | None = None
    source: str = ""
    frame: str = ""
    problem: InputError | None = None


def aim_at_manifest(
    table: RleTable, manifest: Location, given: Size | None, pseudonyms: Pseudonyms | None
) -> list[Target]:
    """Masks land on the converted images, under their names."""
    finder = Finder(manifest, map(_lookup_id, table.images), pseudonyms)
    targets, names = [], set[str]()
    for image in table.images:
        target = _stated(table, image, given)
        target.id = finder.matching.public(image.id)
        targets.append(target)
        if target.problem:
            continue
        try:
            found, *others = finder.frames(_lookup_id(image), image.frame)
            if others:
                raise InputError("ambiguous", "its file has several frames; add a `frame` column")
            if not is_inside(found["name"]):
                raise InputError("bad-name", "its path in the manifest leads out of the folder")
            if found["name"] in names:
                raise InputError(
                    "duplicate", "an earlier id names the same image; spell them alike"
                )
            names.add(found["name"])
            target.name, target.source, target.frame = (
                found["name"],
                found["source"],
                found["frame"],
            )
            target.placement = Placement.from_row(found)
            _take_measure(target, source_size(found), found["source"])
        except InputError as error:
            target.problem = error
    return targets


def aim_at_sources(
    table: RleTable,
    images: Location | bool,
    given: Size | None,
    dialect: Dialect | None,
    pool: Pool,
) -> list[Target]:
    """Masks are named by their ids. `images` is a folder, or whether to look beside the table."""
    is_unsized = not given and not any(image.size for image in table.images)
    if images is True and is_unsized:
        read_sizes_beside(table.path, table.images)
    targets = [_stated(table, image, given) for image in table.images]
    labels = [f"{t.id}.{t.image.frame.zfill(4)}" if t.image.frame else t.id for t in targets]
    names, taken = file_names(labels), set[str]()
    for target, label in zip(targets, labels, strict=True):
        if label in taken:
            target.problem = InputError("duplicate", "an earlier row spells its frame another way")
        taken.add(label)
        target.name = names[label]

    usual = dialect.size if dialect else None
    lacking = any(t.size is None and not t.problem for t in targets)
    if not isinstance(images, bool):
        _measure(targets, Path(images), pool, is_named=True, thorough=True)
    elif images and (is_unsized or lacking or given):
        _measure(targets, table.path.parent, pool, False, thorough=lacking and not usual)
    if any(t.size_from == "the images" and t.size != usual for t in targets):
        usual = None
    for target in targets:
        if target.size is None and usual:
            target.size, target.size_from = usual, "the dialect"
        elif target.size is None:
            target.problem = target.problem or _NO_SIZE
    if not any(target.size for target in targets):
        first = next((t.problem for t in targets if t.problem is not _NO_SIZE), None)
        raise UsageError(
            f"{table.path} does not give the size of its masks, and no image gives it either"
            f"{f' ({first})' if first else ''}. "
            f"Give --source-size HEIGHTxWIDTH or --images FOLDER.{line_hint(table)}"
        )
    return targets


def resize(targets: list[Target], size: Size, fit: str) -> None:
    for target in targets:
        if target.size and min(target.size) > 0:
            target.placement = place(*target.size, size=size, fit=fit)


def _lookup_id(image: Annotated) -> str:
    return image.file_name or image.id


def _stated(table: RleTable, image: Annotated, given: Size | None) -> Target:
    if given and image.size not in (None, given):
        raise UsageError(
            f"--source-size {_show(given)}: {table.path} gives {image.id} as {_show(image.size)}. "
            "Leave the flag out, and resize with --size."
        )
    size_from = "the table" if image.size else "--source-size" if given else ""
    size = image.size or given
    return Target(image, image.id, size=size, size_from=size_from, problem=image.problem)


def _measure(
    targets: list[Target], folder: Path, pool: Pool, is_named: bool, thorough: bool
) -> None:
    if not folder.is_dir():
        raise UsageError(f"--images {folder}: there is no such folder or manifest.")
    ids = [_lookup_id(target.image) for target in targets]
    found = measure_images(folder, ids, pool, thorough=thorough, is_named=is_named)
    if is_named and not found:
        raise UsageError(
            f"--images {folder}: no DICOM, PNG or TIFF file there is named by an id, such as "
            f"'{ids[0]}'. Check --id-column, or give --source-size instead."
        )
    for target, image_id in zip(targets, ids, strict=True):
        sizes = found.get(image_id, {})
        if len(sizes) == 1:
            [(size, source)] = sizes.items()
            _take_measure(target, size, os.path.join(folder, source))
        elif sizes and target.size not in sizes:
            files = " and ".join(list(sizes.values())[:2])
            message = f"the id fits {files}, of different sizes; give --images the right folder"
            target.problem = InputError("ambiguous", message)


def _take_measure(target: Target, size: Size, source: str) -> None:
    if target.size not in (None, size):
        stater = target.size_from.capitalize()
        raise UsageError(
            f"{stater} gives {target.id} as {_show(target.size)} (height x width), but {source} is "
            f"{_show(size)}. Correct the size, or resize with --size. If the runs were not counted "
            "on that image, name the right ones with --images, or give --no-images."
        )
    target.size, target.size_from = size, "the images"


def _show(size: Size | None) -> str:
    return "x".join(map(str, size or ()))
