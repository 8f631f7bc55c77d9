"""`Dataset`: the samples of one split, as items for a training loop."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from medprep.converted import Converted
from medprep.errors import MedprepError, UsageError
from medprep.settings import Location
from medprep.splitting import HELD_OUT, Integers
from medprep.store.destination import is_url
from medprep.tables import Manifest
from medprep.training.assembly import check_choice, read_samples
from medprep.training.samples import Flags, Samples

log = logging.getLogger(__name__)

Item = dict[str, Any]

_SPLITS = ("train", "val", "valid", "validation", "holdout")


class Dataset:
    """Converted images for PyTorch's `DataLoader`, or for any loop that indexes.

    An item is a dict of `image` and `source`, with `label`, `mask`, `boxes` and `box_labels` where
    they are asked for. No file is held open, so workers may be forked or spawned.

    Args:
        manifest: The manifest.csv that `convert` wrote, or the patches.csv of `patches`.
        folds: The table that `folds` wrote, or any table of labels if `fold` is None.
        fold: The fold to validate on. None takes every fold.
        split: "train" is every fold but `fold`, "val" is that fold, and "holdout" is the
            held-out rows.
        labels: Names or globs of the table's columns. For a long table, its column of values or
            the names after the `_`.
        on: The id columns of `folds`, or else of `boxes`. By default they are found.
        masks: The masks.csv that `masks` wrote for this manifest.
        unit: Whether an item is a "frame" or a whole "stack".
        transform: Takes an item's dict, and returns what the loop gets.
        format: The format to read, if several were written.
        unmasked: "skip" leaves out images without a mask, or whose label files lack a class.
            "empty-classes" takes a lacking class for background, and "empty" a lacking mask too.
        boxes: The boxes.csv that `boxes` wrote, or a table of boxes in source pixels.
        classes: For a column's name or glob, its classes in the order of their numbers.
        columns: Columns of the table or the manifest whose cells join each item, as text.
        unlabelled: "skip" leaves out images that have no row, and "negative" labels them 0.

    Example:
        >>> import medprep
        >>> _ = medprep.convert("sample_data/train_images", where="PatientID=PH001", out="one")
        >>> data = Dataset("one/manifest.csv", "sample_data/train.csv", labels="any")
        >>> len(data), data[0]["image"].shape, data[0]["label"].shape
        (6, (192, 160, 3), (1,))
    """

    def __init__(
        self,
        manifest: Location,
        folds: Location | None = None,
        fold: int | None = None,
        split: str = "train",
        labels: str | Sequence[str] = (),
        on: str | Sequence[str] | None = None,
        masks: Location | None = None,
        unit: str = "frame",
        transform: Callable[[Item], Any] | None = None,
        *,
        format: str | None = None,
        unmasked: str = "skip",
        boxes: Location | None = None,
        classes: Mapping[str, Sequence[object]] | None = None,
        columns: str | Sequence[str] = (),
        unlabelled: str = "skip",
    ) -> None:
        check_choice("split", split, _SPLITS)
        check_choice("unit", unit, ("frame", "stack"))
        self.transform = transform
        images = Converted(_absolute(manifest))
        self._samples = samples = read_samples(
            images,
            folds,
            by_stack=unit == "stack",
            format=format,
            on=on,
            labels=labels,
            classes=classes,
            columns=columns,
            unlabelled=unlabelled,
            masks=None if masks is None else _absolute(masks),
            unmasked=unmasked,
            boxes=boxes,
        )
        self._indices = np.flatnonzero(_choose(samples, fold, split))
        self._refuse_hidden_columns()
        _warn_of_unequal_shapes(samples, self._indices, images, sizes=transform is None)

    @property
    def label_names(self) -> list[str]:
        """What each number of a `label` is."""
        return self._samples.labels.names if self._samples.labels else []

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        """For each label that is text: the texts that 0, 1, 2, ... stand for."""
        return self._samples.labels.classes if self._samples.labels else {}

    @property
    def mask_classes(self) -> list[str]:
        """The class of each channel of a `mask`, or of its values in rising order."""
        return list(filter(None, self._samples.masks.classes)) if self._samples.masks else []

    @property
    def box_classes(self) -> list[str]:
        """The class that each number of `box_labels` stands for."""
        return self._samples.box_classes

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Any:
        samples, index = self._samples, int(self._indices[index])
        item: Item = {"image": _for_tensors(samples.image(index)), "source": samples.sources[index]}
        if samples.labels:
            item["label"] = samples.label(index)
        if samples.masks:
            item["mask"] = _for_tensors(samples.mask(index))
        if samples.box_rows is not None:
            item["boxes"], item["box_labels"], slices = samples.boxes(index)
            if samples.by_stack:
                item["box_slices"] = slices
        item |= {name: cells[index] for name, cells in samples.columns.items()}
        return self.transform(item) if self.transform else item

    def _refuse_hidden_columns(self) -> None:
        samples = self._samples
        arrays = {
            "image": True,
            "label": samples.labels,
            "mask": samples.masks,
            "boxes": samples.box_rows is not None,
        }
        if name := next(filter(arrays.get, samples.columns), None):
            raise UsageError(
                f"columns: an item has its own '{name}'. Ask for the column as '{name.title()}'."
            )


def _absolute(location: Location) -> Location:
    """A training script may change its working folder."""
    return location if is_url(location) else os.path.abspath(location)


def _for_tensors(array: Any) -> Any:
    """PyTorch takes neither read-only arrays nor negative strides."""
    return np.require(array, requirements=("C", "W"))


def _choose(samples: Samples, fold: int | None, split: str) -> Flags:
    """Return which samples are in the split and can be trained on, and warn of the others."""
    chosen = _leave_out(np.ones(len(samples), bool), samples, "no-row")
    chosen &= _in_split(samples, fold, split)
    if not chosen.any():
        raise UsageError(
            f"No converted image is in split={split!r} of fold={fold}. Convert the table's images"
            + (", and make the folds with --holdout." if split == "holdout" else ".")
        )
    for omission in samples.omitted:
        chosen = _leave_out(chosen, samples, omission)
    return chosen


def _leave_out(chosen: Flags, samples: Samples, omission: str) -> Flags:
    if omission not in samples.omitted:
        return chosen
    flags, cause, remedy = samples.omitted[omission]
    cause += f" ({remedy[0]}={remedy[1]!r} keeps them)" if remedy else ""
    kept = chosen & ~flags
    if not kept.any():
        raise UsageError(f"Nothing is left to load: every item has {cause}.")
    if lost := np.count_nonzero(chosen & flags):
        log.warning("Left out %d of %d items for %s.", lost, np.count_nonzero(chosen), cause)
    return kept


def _in_split(samples: Samples, fold: int | None, split: str) -> Flags:
    if samples.folds is None:
        if fold is not None or split == "holdout":
            raise UsageError(
                "There are no folds: the table has no 'fold' column, or none was given. "
                "Give as folds= the table that `medprep folds` wrote."
            )
        return np.ones(len(samples), bool)
    if fold is not None and fold not in range(samples.fold_count):
        raise UsageError(f"fold={fold!r}: the table has folds 0 to {samples.fold_count - 1}.")
    is_held_out: Flags = samples.folds == HELD_OUT
    if split == "holdout":
        return is_held_out
    if fold is None:
        if split != "train":
            log.warning("split=%r without a fold is every row, as for training.", split)
        return ~is_held_out
    is_validated: Flags = samples.folds == fold
    return ~is_validated & ~is_held_out if split == "train" else is_validated


def _warn_of_unequal_shapes(
    samples: Samples, indices: Integers, manifest: Manifest, sizes: bool
) -> None:
    """Warn if the samples at `indices` differ in their channels or, with `sizes`, in size."""
    places = samples.first_places[indices].tolist()
    _warn_of_channels(samples, places, manifest)
    heights, widths = manifest.column("height"), manifest.column("width")
    if sizes and len(found := Counter(f"{heights[p]}x{widths[p]}" for p in places)) > 1:
        log.warning(
            "The images have %d sizes, such as %s and %s, so a DataLoader cannot batch them. "
            "Convert with --size, or give a transform.",
            *(len(found), *(size for size, _ in found.most_common(2))),
        )


def _warn_of_channels(samples: Samples, places: list[int], manifest: Manifest) -> None:
    # One image of each kind is read.
    traits = [manifest.column(name) for name in ("Modality", "colour", "channels")]
    examples = {tuple(column[place] for column in traits): place for place in places}
    if len(examples) < 2:
        return
    kinds: dict[int, set[str]] = {}
    for (modality, colour, _), place in examples.items():
        with suppress(MedprepError):  # it is raised again if that item is ever asked for
            _, _, *channels = samples.reader.frame(samples.frames[place]).shape
            kind = ("colour " if colour else "") + (modality or "other")
            kinds.setdefault(channels[0] if channels else 1, set()).add(kind)
    if len(kinds) > 1:
        log.warning(
            "The images differ in their number of channels (%s), so a DataLoader cannot batch "
            "them. Convert with as many windows for each modality, as with -w p1..p99 or a "
            "recipe's [[when]] tables, or take one modality with --where, or even them out in a "
            "transform.",
            "; ".join(f"{count} for {', '.join(sorted(kinds[count]))}" for count in sorted(kinds)),
        )
