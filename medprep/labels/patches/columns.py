"""The columns that `patches.csv` adds to the user's table."""

from collections.abc import Mapping, Sequence

from medprep.imaging.placement import MAPPING_COLUMNS
from medprep.labels.boxes.mover import BoxMover, MovedBox
from medprep.labels.boxes.table import number_cell, outcome_columns, slice_column
from medprep.labels.patches.cutting import Patch
from medprep.store.cells import path_cell, text_cell
from medprep.store.destination import Destination
from medprep.tables import ManifestRow
from medprep.tables.manifest import IDENTITY_COLUMNS

_PLACEMENT_COLUMNS = ("height", "width", *MAPPING_COLUMNS)


def patch_columns(
    mover: BoxMover,
    moved: Sequence[MovedBox],
    written: Mapping[int, Patch],
    destination: Destination,
) -> dict[str, list[str]]:
    """Return each row's file and outcome, where the patch lies on its source, and whose it is."""
    images: list[Mapping[str, str]] = [row.images[0] if row.images else {} for row in moved]
    columns = {"patch": [""] * len(moved), **outcome_columns(mover, moved)}
    columns["stack"] = [path_cell(image.get("stack", "")) for image in images]
    columns["slice"] = slice_column(moved)
    columns |= {name: [""] * len(moved) for name in _PLACEMENT_COLUMNS}
    for row, patch in written.items():
        columns["patch"][row] = path_cell(destination.path(patch.name))
        numbers = _placement_from_source(moved[row].images[0], patch)
        for name, number in zip(_PLACEMENT_COLUMNS, numbers, strict=False):
            columns[name][row] = number_cell(number, 9)
    for name in (*IDENTITY_COLUMNS, "Modality"):
        columns[name] = [text_cell(image.get(name, "")) for image in images]
    columns["InstanceNumber"] = [image.get("InstanceNumber", "") for image in images]
    return columns


def _placement_from_source(image: ManifestRow, patch: Patch) -> Sequence[float]:
    """Return the patch's size, then its scales and offsets from source pixels if it has any."""
    if image.is_resliced:
        return patch.placement[:2]
    first, second = image.placement, patch.placement
    scales = first.scale_y * second.scale_y, first.scale_x * second.scale_x
    return (*second[:2], *scales, *second.point(first.offset_y, first.offset_x))
