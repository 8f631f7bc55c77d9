"""Choosing a split's frames or stacks, and putting an item together."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medprep.errors import UsageError, suggest
from medprep.splitting import HELD_OUT, Integers
from medprep.store.destination import Location, is_url
from medprep.tables.matching import Image
from medprep.training.masks import Masks
from medprep.training.packed import PackedTexts
from medprep.training.pixels import Pixels, converted_images
from medprep.training.targets import UNLISTED, Targets, read_targets

log = logging.getLogger(__name__)

Item = dict[str, Any]
Unit = list[int]
"""The places of an item's frames among the manifest's images."""

_SPLITS = ("train", "val", "valid", "validation", "holdout")


class Dataset:
    """Converted images for PyTorch's `DataLoader`, or any loop that indexes.

    An item is a dict of `image` and `source`, with `label` and `mask` where they are asked for;
    `transform` takes that dict and returns the item. No file is held open, so workers may be
    forked or spawned.

    >>> train = Dataset("manifest.csv", "folds.csv", fold=0, labels=["any"])  # doctest: +SKIP
    """

    def __init__(
        self,
        manifest: Location,
        folds: Location | None = None,
        fold: int | None = None,
        split: str = "train",
        labels: str | Sequence[str] = (),
        on: str | None = None,
        masks: Location | None = None,
        unit: str = "frame",
        transform: Callable[[Item], Any] | None = None,
        *,
        format: str | None = None,
        unmasked: str = "skip",
    ) -> None:
        _check_choice("split", split, _SPLITS)
        _check_choice("unit", unit, ("frame", "stack"))
        _check_choice("unmasked", unmasked, ("skip", "empty"))
        labels = [labels] if isinstance(labels, str) else labels
        if folds is None and (labels or fold is not None or on or split == "holdout"):
            raise UsageError("Labels and folds come from a table: give folds='..._folds.csv' too.")
        self.transform = transform
        self._by_stack = unit == "stack"
        images, format = converted_images(manifest, format, self._by_stack)
        self._pixels = Pixels(_absolute(manifest), images, format)
        units = _stacks(images) if self._by_stack else [[place] for place in range(len(images))]

        self._targets = None if folds is None else read_targets(folds, images, labels, on)
        if self._targets:
            units = _leave_out(units, self._targets.subject != UNLISTED, any, f"no row in {folds}")
            units = _in_split(units, self._targets, images, fold, split)
        self._masks = None if masks is None else Masks(_absolute(masks), images)
        if self._masks:
            units = _leave_out(units, ~self._masks.failed, all, f"a failed mask in {masks}")
            if unmasked == "skip":
                lack = f"a frame that {masks} does not list (unmasked='empty' keeps them)"
                units = _leave_out(units, self._masks.listed, all, lack)

        self._places = np.array([place for places in units for place in places], np.int64)
        self._edges = np.cumsum([0, *map(len, units)])
        name = "stack" if self._by_stack else "source"
        self._sources = PackedTexts(images[places[0]][name] for places in units)
        self._labels_by_slice = bool(
            self._by_stack and self._targets and _is_finer_than_stacks(self._targets, images)
        )

    @property
    def label_names(self) -> list[str]:
        """What each number of a `label` is."""
        return self._targets.names if self._targets else []

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        """For each label that is text: the texts that 0, 1, 2, ... stand for."""
        return self._targets.classes if self._targets else {}

    @property
    def mask_classes(self) -> list[str]:
        """The class of each channel of a `mask`, or of its values from 1."""
        return [name for name in self._masks.classes if name] if self._masks else []

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        places = self._places[self._edges[index] : self._edges[index + 1]]
        image = self._pixels.stack(places) if self._by_stack else self._pixels.frame(places[0])
        item: Item = {"image": image, "source": self._sources[index]}
        if self._targets and self._targets.names:
            values = self._targets.values[self._targets.subject[places]]
            item["label"] = values if self._labels_by_slice else values[0]
        if self._masks:
            size = image.shape[1:3] if self._by_stack else image.shape[:2]
            masks = [self._masks.read(place, size) for place in places.tolist()]
            item["mask"] = np.stack(masks) if self._by_stack else masks[0]
        return self.transform(item) if self.transform else item


def _check_choice(name: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UsageError(f"{name}={given!r} is not known. {suggest(str(given), choices)}")


def _absolute(location: Location) -> Location:
    """A training script may change its working folder."""
    return location if is_url(location) else os.path.abspath(location)


def _stacks(images: Sequence[Image]) -> list[Unit]:
    stacks = defaultdict(list)
    for place, image in enumerate(images):
        stacks[image["stack"]].append(place)
    return [sorted(stacks[name], key=lambda p: int(images[p]["slice"])) for name in sorted(stacks)]


def _is_finer_than_stacks(targets: Targets, images: Sequence[Image]) -> bool:
    subjects = set(zip((image["stack"] for image in images), targets.subject.tolist(), strict=True))
    return len(subjects) > len({stack for stack, _ in subjects})


def _leave_out(
    units: list[Unit], usable: NDArray[np.bool_], needs: Callable[[Iterable[bool]], bool], lack: str
) -> list[Unit]:
    """Keep the units of which `any` or `all` frames are usable, and say how many went."""
    is_usable = usable.tolist()
    kept = [places for places in units if needs(is_usable[place] for place in places)]
    if not kept:
        raise UsageError(f"Nothing is left to load: every item has {lack}.")
    if len(kept) < len(units):
        log.warning("Left out %d of %d items for %s.", len(units) - len(kept), len(units), lack)
    return kept


def _in_split(
    units: list[Unit], targets: Targets, images: Sequence[Image], fold: int | None, split: str
) -> list[Unit]:
    if targets.fold is None:
        if fold is not None or split == "holdout":
            raise UsageError("The table has no 'fold' column. Give one that `medprep folds` wrote.")
        return units
    if fold is not None and not 0 <= fold < targets.fold_count:
        raise UsageError(f"fold={fold}: the table has folds 0 to {targets.fold_count - 1}.")
    theirs = _folds_of(units, targets.subject, targets.fold, images)
    if split == "holdout":
        wanted = theirs == HELD_OUT
    elif fold is None:
        wanted = theirs != HELD_OUT
        if split != "train":
            log.warning("split=%r without a fold is every row, as for training.", split)
    else:
        wanted = (theirs != fold) & (theirs != HELD_OUT) if split == "train" else theirs == fold
    if not wanted.any():
        raise UsageError(
            f"No converted image is in split={split!r} of fold={fold}. Convert the table's images"
            + (", and make the folds with --holdout." if split == "holdout" else ".")
        )
    return [places for places, is_wanted in zip(units, wanted, strict=True) if is_wanted]


def _folds_of(
    units: list[Unit], subject: Integers, fold: Integers, images: Sequence[Image]
) -> Integers:
    subjects, folds, theirs = subject.tolist(), fold.tolist(), []
    for places in units:
        found = {folds[subjects[place]] for place in places if subjects[place] != UNLISTED}
        if len(found) > 1:
            raise UsageError(
                f"The slices of the stack {images[places[0]]['stack']} are in several folds. "
                "Make the folds with --join MANIFEST, which keeps each patient in one."
            )
        theirs.append(found.pop())
    return np.array(theirs)
