"""Which stacks make each of nnU-Net's cases, on what grid, and why some cannot."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from medprep.errors import InputError, UsageError
from medprep.imaging.grid import Grid
from medprep.imaging.stack_geometry import StackGeometry
from medprep.predictions import case_name
from medprep.training.export.channels import fitting_channels, parse_channels
from medprep.training.export.exporter import TEST, Entry, Exporter

if TYPE_CHECKING:
    from medprep.converted import Converted

log = logging.getLogger(__name__)

_MASK_OMISSIONS = ("failed-mask", "no-mask", "missing-class")


class Channel(NamedTuple):
    """One stack of a case."""

    shape: tuple[int, int, int]
    affine: list[list[float]]
    windows: int
    """Its own channels, each of which is a file for nnU-Net."""
    fill: int
    """Its value where it does not reach."""

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, np.array(self.affine))


class Case(NamedTuple):
    """The `details` of an entry."""

    channels: list[Channel]
    labelled: int | None
    """The channel on whose stack the labels were drawn."""


class CasePlanner:
    """Makes an entry of each stack or, with `--channel`, of each study."""

    def __init__(self, exporter: Exporter, images: Converted) -> None:
        self._exporter, self._samples = exporter, exporter.samples
        self._rows = [images[place] for place in self._samples.first_places.tolist()]
        self._channels = parse_channels(exporter.options.channels)
        self._images = images

    def plan(self) -> tuple[list[Entry], list[str]]:
        """Return the cases, and a name for each image file that a case has."""
        entries = list(self._entries())
        usable = [entry for entry in entries if not entry.failure]
        if not usable:
            return entries, []
        counts = [tuple(channel.windows for channel in e.details.channels) for e in usable]
        usual = Counter(counts).most_common(1)[0][0]
        for entry, own in zip(usable, counts, strict=True):
            if own != usual:
                cause = f"it has {sum(own)} channels, and most cases {sum(usual)}; use -w none"
                entry.fail(InputError("other-channels", cause))
        names = self._channel_names([entry for entry in usable if not entry.failure])
        return entries, [name for name, n in zip(names, usual, strict=True) for _ in range(n)]

    def _entries(self) -> Iterator[Entry]:
        if not self._channels:
            yield from (self._entry({"": [index]}, [index]) for index in range(len(self._rows)))
            return
        studies, fits = (
            defaultdict(list),
            fitting_channels(self._channels, self._images, self._rows),
        )
        for name in self._channels:
            if not any(name in fitting for fitting in fits):
                wanted = " and ".join(map(str, self._channels[name]))
                raise UsageError(f"--channel {name}: no converted stack has {wanted}.")
        for index, row in enumerate(self._rows):
            studies[row.patient, row.study or row.stack].append(index)
        for stacks in studies.values():
            found = {name: [i for i in stacks if name in fits[i]] for name in self._channels}
            yield self._entry(found, stacks)

    def _channel_names(self, entries: list[Entry]) -> list[str]:
        """Return the names by which nnU-Net normalises, and warn of what would hinder that."""
        rows = [self._rows[index] for entry in entries for index in entry.samples]
        variants = {self._images.recipe_of(row) for row in rows}
        if any(not recipe.keeps_values and recipe.bits == 8 for recipe in variants):
            log.warning(
                "The images are windowed to 8 bits, but nnU-Net normalises intensities itself and "
                "does best on the true values. Convert with -w none -f nifti."
            )
        names = list(self._channels)
        if not names:
            names = ["+".join(sorted({row.modality or "image" for row in rows}))]
            if "+" in names[0]:
                log.warning(
                    "The cases mix %s in one channel. --channel chooses one modality, or makes "
                    "them channels of one case.",
                    names[0].replace("+", " and "),
                )
        return names

    def _entry(self, candidates: dict[str, list[int]], stacks: list[int]) -> Entry:
        chosen = [index for fitting in candidates.values() for index in fitting] or stacks
        parts = set(map(self._exporter.part, chosen)) - {""}
        entry = Entry(case_name(self._rows[chosen[0]].stack), chosen, min(parts, default=""))
        try:
            self._check_candidates(candidates)
            if len(parts) > 1:
                raise InputError("ambiguous", "its stacks are in several folds; fold by patient")
            if not parts:
                raise self._exporter.explain("no-row", chosen[0])
            labelled = self._find_labels(entry)
            entry.details = Case([self._channel(entry, index) for index in chosen], labelled)
            self._check_overlap(entry)
        except InputError as error:
            entry.fail(error)
        return entry

    def _check_candidates(self, candidates: dict[str, list[int]]) -> None:
        for name, fitting in candidates.items():
            if not fitting:
                raise InputError("no-channel", f"no stack of its study fits the channel {name}")
            if len(fitting) > 1:
                stacks = " and ".join(self._rows[index].stack for index in fitting[:2])
                remedy = f"add a condition with another --channel {name}:..."
                raise InputError("ambiguous", f"both {stacks} fit the channel {name}; {remedy}")
        if len({fitting[0] for fitting in candidates.values()}) < len(candidates):
            raise InputError("ambiguous", "one stack fits two channels; narrow their conditions")

    def _find_labels(self, entry: Entry) -> int | None:
        """Return the first channel whose stack has the most classes. A test case needs none."""
        samples = self._samples
        if samples.masks is None:
            entry.part = TEST
            return None
        masks, stacks = samples.masks, [samples.places[index] for index in entry.samples]
        is_listed = [masks.listed[places].any() for places in stacks]
        # A failed mask counts, so that the case is left out and not labelled in another way.
        counts = [(masks.has[p] | masks.failed[p, None]).any(axis=0).sum() for p in stacks]
        channel = int(np.argmax(np.multiply(is_listed, np.add(counts, 1))))
        index = entry.samples[channel]
        if sum(is_listed) > 1:
            used = list(self._channels)[channel]
            entry.notes["unused-labels"] = (
                f"several channels have labels; those of {used} were taken"
            )
        for omission in _MASK_OMISSIONS:
            if samples.is_omitted(index, omission):
                if entry.part == TEST:
                    return None
                raise self._exporter.explain(omission, index)
        return channel

    def _channel(self, entry: Entry, index: int) -> Channel:
        row = self._rows[index]
        geometry = self._images.geometry(row.stack)
        if len(self._samples.places[index]) != len(geometry.slices):
            raise InputError("incomplete", f"{row.stack} lacks slices; see the manifest's failures")
        if "incomplete" in row.notes:
            entry.notes["incomplete"] = f"a file of {row.stack} failed, so a slice is missing"
        grid = geometry.grid or _assumed_grid(entry, geometry)
        if index == entry.samples[0] and not grid.is_square:
            raise InputError("sheared", "nnU-Net refuses a tilted stack; convert with --straighten")
        first = self._images.geometry(self._rows[entry.samples[0]].stack)
        if geometry.frame_of_reference != first.frame_of_reference:
            entry.notes["other-frame-of-reference"] = (
                f"{row.stack} has another Frame of Reference than the first channel, and nothing "
                "is registered; check that they line up"
            )
        return Channel(grid.shape, grid.affine.tolist(), row.channels, self._images.fill(row))

    def _check_overlap(self, entry: Entry) -> None:
        """Note a channel that covers only a part of the first, and refuse one that covers none."""
        first, *others = (channel.grid for channel in entry.details.channels)
        for index, grid in zip(entry.samples[1:], others, strict=True):
            lattice = np.meshgrid(*(np.linspace(0, n - 1, min(n, 24)) for n in first.shape))
            at = grid.to_index(first.to_patient(np.reshape(lattice, (3, -1)).T))
            share = ((at >= -0.5) & (at <= np.subtract(grid.shape, 0.5))).all(axis=1).mean()
            stack = self._rows[index].stack
            if not share:
                raise InputError("no-overlap", f"{stack} lies outside the first channel")
            if share < 0.5:
                entry.notes["partial-overlap"] = f"{stack} covers {share:.0%} of the first channel"


def _assumed_grid(entry: Entry, geometry: StackGeometry) -> Grid:
    """Return a grid for a lone stack without positions, and refuse any other that lacks one."""
    is_placed = any(one.position for one in geometry.slices)
    if is_placed or len(entry.samples) > 1:
        cause = "are uneven or not parallel; convert with --straighten"
        cause = cause if is_placed else "have no positions, by which channels are aligned"
        raise InputError("no-affine", f"the slices of {geometry.stack} {cause}")
    entry.notes["no-affine"] = "its slices have no positions, and are taken as 1 mm apart"
    spacing = geometry.slices[0].spacing or (1, 1)
    return Grid(geometry.shape, np.diag([1.0, *spacing, 1])[[2, 1, 0, 3]])
