"""The mask files to encode, from a `masks.csv` or a folder, and the way back for each."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from medprep.errors import InputError, UsageError, suggest
from medprep.imaging.placement import Placement
from medprep.labels.mask_table import FORMATS, MaskStore
from medprep.labels.readers.run_table import natural_order
from medprep.labels.runs.codec import Size
from medprep.store.destination import Location
from medprep.tables.converted import read_images, source_size
from medprep.tables.matching import Image, match_ids, uw_madison_id, without_extension

log = logging.getLogger(__name__)


@dataclass
class MaskSource:
    """A file, or an empty mask of `source_size` that has none."""

    id: str
    path: str
    class_name: str = ""
    """Where the file holds one class."""
    classes: dict[int, str] | None = None
    """Where it holds several, and they have names: the name for each value or channel."""
    placement: Placement | None = None
    source_size: Size | None = None
    problem: InputError | None = None


def list_store(store: MaskStore) -> list[MaskSource]:
    sources: dict[tuple[str, int | None, str], MaskSource] = {}
    is_shared = store.layout in ("labels", "channels")
    for row in store.rows:
        own_class = "" if is_shared else row.class_name
        source = sources.setdefault(
            (row.id, row.frame, own_class),
            MaskSource(row.id, row.path, own_class, None, row.placement, row.source_size),
        )
        if is_shared:
            source.classes = (source.classes or {}) | {
                row.value or row.channel or 0: row.class_name
            }
        if not row.is_usable:
            source.problem = InputError(row.reason, "it has no file; masks.csv says why")
    # The frames of one file share its id.
    counts = Counter((image_id, class_name) for image_id, _, class_name in sources)
    for (image_id, frame, class_name), source in sources.items():
        if counts[image_id, class_name] > 1 and frame is not None:
            source.id = f"{image_id}.{frame:04}"
    return list(sources.values())


def list_folder(folder: Path) -> tuple[list[MaskSource], list[str]]:
    """Masks as `<id>.png` or `<class>/<id>.png`, and the other files."""
    paths, others = _find_files(folder)
    sources = []
    for path in paths:
        class_name, _, name = path.partition("/") if "/" in path else ("", "", path)
        sources.append(MaskSource(_text(name.rpartition(".")[0]), path, _text(class_name)))
    return sources, others


def list_predictions(
    folder: Path, manifest: Location, id_column: str | None
) -> tuple[list[MaskSource], list[str]]:
    """Masks named like the converted images or by their ids, with or without class folders."""
    paths, others = _find_files(folder)
    images = read_images(manifest)
    if id_column and id_column not in images[0]:
        raise UsageError(
            f"--id-column {id_column}: not one to use. {suggest(id_column, images[0])}"
        )
    stems = [path.rpartition(".")[0] for path in paths]
    by_name = {image["name"]: image for image in images}
    # A first folder is a class only where no image's own path has it.
    tops = {name.partition("/")[0] for name in by_name if "/" in name}
    has_classes = not all(s in by_name or "/" not in s for s in stems) and not all(
        "/" not in s or s.partition("/")[0] in tops for s in stems
    )
    split = [s.partition("/")[::2] if has_classes and "/" in s else ("", s) for s in stems]
    unpaired = [_text(name) for _, name in split if name not in by_name]
    matching, ids = match_ids(unpaired, images), _submission_ids(images, id_column)
    sources = []
    for path, (class_name, name) in zip(paths, split, strict=True):
        source = MaskSource(_text(name), path, _text(class_name))
        places = matching.found.get(source.id) or matching.ambiguous.get(source.id, [])
        found = [by_name[name]] if name in by_name else [images[place] for place in places]
        if len(found) == 1:
            if name in by_name or id_column:
                source.id = ids[found[0]["name"]]
            source.placement, source.source_size = (
                Placement.from_row(found[0]),
                source_size(found[0]),
            )
        else:
            count = "several images" if found else "no image"
            source.problem = InputError("unmatched", f"its name fits {count} of the manifest")
        sources.append(source)
    if all(source.problem for source in sources):
        raise UsageError(
            f"No mask under {folder} is named for one image of {manifest}. "
            f"Name them like {images[0]['name']}.png."
        )
    return sources, others


def _submission_ids(images: Sequence[Image], id_column: str | None) -> dict[str, str]:
    """By an image's name: the column asked for, else the shortest id that tells images apart."""
    if id_column:
        return {image["name"]: image[id_column] for image in images}
    names = [image["name"] for image in images]
    stems = [uw_madison_id(name) or without_extension(name.rpartition("/")[2]) for name in names]
    is_unique = len(set(stems)) == len(stems)
    kind = "file stems" if is_unique else "paths"
    log.info("Ids are the images' %s. --id-column takes them from the manifest instead.", kind)
    return dict(zip(names, stems if is_unique else names, strict=True))


def _find_files(folder: Path) -> tuple[list[str], list[str]]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot list {error.filename}: {error.strerror}.")

    paths, others = list[str](), list[str]()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not here.is_relative_to((here / name).resolve())
        ]
        lead = Path(parent).relative_to(folder).as_posix()
        for name in names:
            is_mask = name.rpartition(".")[2].lower() in FORMATS and not name.startswith(".")
            (paths if is_mask else others).append(f"{lead}/{name}".removeprefix("./"))
    if not paths:
        raise UsageError(f"{folder} holds no .png, .npy or .h5 file. Give a folder of masks.")
    return sorted(paths, key=natural_order), sorted(others)


def _text(name: str) -> str:
    """Undoes the `%XX` of `medprep masks`."""
    return unquote(os.fsencode(name).decode(errors="backslashreplace"))
