"""Mask files, and reading back the `masks.csv` that lists them."""

import csv
import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medprep.errors import InputError, UsageError
from medprep.formats import images
from medprep.imaging.placement import Placement
from medprep.store.cells import cell_path, cell_text
from medprep.store.destination import Destination, Location
from medprep.store.disk import Disk

Array = NDArray[Any]

FORMATS = ("png", "npy", "h5")
COLUMNS = (
    *("id", "class", "status", "reason", "message", "notes", "mask"),
    *("height", "width", "pixels", "top", "left", "bottom", "right", "dialect"),
)
LAYOUT_COLUMNS = {"labels": "value", "channels": "channel", "instances": "instances"}
"""The column that each layout but `binary` adds, by which a table's layout is known."""


@dataclass(frozen=True, slots=True)
class MaskRow:
    """One class of one image. In the layouts `labels` and `channels`, rows share a file."""

    id: str
    class_name: str
    status: str
    reason: str
    notes: str
    path: str
    """Relative to the table's folder. Blank where no file was written."""
    height: int
    width: int
    pixels: int
    value: int | None
    channel: int | None
    source: str
    """With `frame`, the manifest's row. Blank unless the masks were made with a manifest."""
    frame: int | None
    placement: Placement | None
    """How the mask was moved from its source, of `source_size`, if it was."""
    source_size: tuple[int, int]

    @property
    def is_usable(self) -> bool:
        """An empty mask that `--skip-empty` left unwritten is still known."""
        return self.status == "ok" or self.reason == "empty"


class MaskStore:
    """The masks that a `masks.csv` lists, in any layout and format. It can be pickled."""

    def __init__(self, table: Location) -> None:
        self.disk = Destination.of_table(table, "masks.csv").disk
        self.dialect = ""
        try:
            with self.disk.open(os.path.basename(table)) as file:
                reader = csv.DictReader(io.TextIOWrapper(file, "utf-8-sig", newline=""), restval="")
                columns = reader.fieldnames or []
                self.rows = []
                for row in reader:
                    self.rows.append(_parse(row))
                    self.dialect = row["dialect"]
        except (OSError, csv.Error, KeyError, ValueError) as error:
            cause = f"it has no column {error}" if isinstance(error, KeyError) else error
            raise UsageError(
                f"Cannot read {table} as a table of masks: {cause}. "
                "Give the masks.csv that `medprep masks` wrote."
            ) from error
        self.layout = next((k for k, name in LAYOUT_COLUMNS.items() if name in columns), "binary")
        ordered = sorted(self.rows, key=lambda row: row.value or row.channel or 0)
        self.classes = list(dict.fromkeys(row.class_name for row in ordered if row.is_usable))
        """In the order of their values or channels. `[""]` for masks without classes."""

    def read(self, row: MaskRow) -> NDArray[np.bool_]:
        """The pixels of the row's class, as `(height, width)`."""
        if row.reason == "empty":
            return np.zeros((row.height, row.width), bool)
        return select_class(self.read_file(row), row)

    def read_file(self, row: MaskRow) -> Array:
        """The whole array of the row's file: all labels, channels or instances."""
        if not row.path:
            raise InputError(row.reason, f"its mask was not written ({row.reason}); see masks.csv")
        return read_mask_file(self.disk, row.path)


def select_class(array: Array, row: MaskRow) -> NDArray[np.bool_]:
    if row.channel is not None and array.ndim == 3:
        array = array[..., row.channel]
    selected: NDArray[np.bool_] = array != 0 if row.value is None else array == row.value
    return selected


def read_mask_file(disk: Disk, path: str) -> Array:
    format = path.rpartition(".")[2].lower()
    try:
        with disk.open(path) as file:
            if format != "h5":
                return images.decode(file.read(), format)
            import h5py

            with h5py.File(file) as h5:
                return np.asarray(h5["mask"])
    except FileNotFoundError:
        raise InputError("missing", "its mask file is gone; run `medprep masks` again") from None
    except (OSError, ValueError, RuntimeError, KeyError, EOFError, MemoryError) as error:
        raise InputError("damaged", f"its mask file cannot be read ({error})") from error


def encode_mask_file(mask: Array, format: str) -> bytes:
    if format == "png":
        return images.encode_png(mask)
    if format == "npy":
        return images.encode_npy(mask)
    import h5py

    file = io.BytesIO()
    with h5py.File(file, "w") as h5:
        h5.create_dataset("mask", data=mask, compression="gzip", compression_opts=1)
    return file.getvalue()


def _parse(row: dict[str, str]) -> MaskRow:
    def number(column: str) -> int | None:
        return int(row[column]) if row.get(column) else None

    height, width = number("height") or 0, number("width") or 0
    return MaskRow(
        id=cell_text(row["id"]),
        class_name=cell_text(row["class"]),
        status=row["status"],
        reason=row["reason"],
        notes=row.get("notes", ""),
        path=cell_path(row["mask"]),
        height=height,
        width=width,
        pixels=number("pixels") or 0,
        value=number("value"),
        channel=number("channel"),
        source=cell_path(row.get("source", "")),
        frame=number("frame"),
        placement=Placement.from_row(row) if row.get("scale_y") else None,
        source_size=(number("source_height") or height, number("source_width") or width),
    )
