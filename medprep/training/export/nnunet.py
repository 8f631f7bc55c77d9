"""nnU-Net: a raw data set of NIfTI volumes, with medprep's folds as its splits."""

from __future__ import annotations

import gzip
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from medprep import formats
from medprep.errors import import_extra
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.imaging.resample import resample
from medprep.store.writer import Writer
from medprep.training.export.cases import Case, CasePlanner
from medprep.training.export.exporter import TEST, Entry, EntryOutcome, Exporter, json_file

if TYPE_CHECKING:
    from medprep.converted import Converted

log = logging.getLogger(__name__)

_ENDING = ".nii.gz"
_RESERVED_LABELS = ("background", "ignore")


class NnUNet(Exporter):
    table, name_column = "cases.csv", "case"
    folders = ("imagesTr", "labelsTr", "imagesTs", "labelsTs")
    by_stack = True
    best_formats = ("nifti",)
    takes = ("masks", "channel")

    def entries(self, images: Converted) -> list[Entry]:
        import_extra("nibabel", "nifti", "export nnunet")  # before anything is written
        entries, self._channel_names = CasePlanner(self, images).plan()
        return entries

    @property
    def is_for_training(self) -> bool:
        return self.samples.masks is not None

    def groups(self, entries: list[Entry]) -> Iterable[list[Entry]]:
        for entry in entries:
            entry.file = self.files([entry])[0]
            yield [entry]

    def files(self, group: list[Entry]) -> list[str]:
        name, part = group[0].name, "Ts" if group[0].part == TEST else "Tr"
        images = (f"images{part}/{name}_{n:04}" for n in range(len(self._channel_names)))
        return [stem + _ENDING for stem in (*images, f"labels{part}/{name}")]

    def write(self, group: list[Entry], writer: Writer) -> list[EntryOutcome]:
        (entry,), report = group, EntryOutcome()
        case: Case = entry.details
        target, names = case.channels[0].grid, iter(self.files(group))
        for index, channel in zip(entry.samples, case.channels, strict=True):
            path = self.samples.stored(index)[0].path
            if self._is_ready(path, target):
                writer.link(next(names), self.samples.reader.disk, path)
                continue
            volume = self.samples.image(index)
            if index != entry.samples[0]:
                volume = volume.astype(np.result_type(volume, np.min_scalar_type(channel.fill)))
                volume = resample(volume, channel.grid, target, fill=channel.fill)
            for one in np.moveaxis(volume.reshape(*target.shape, channel.windows), 3, 0):
                _write_volume(writer, next(names), one, target)
        if case.labelled is not None:
            labels = self.label_map(entry.samples[case.labelled], report.notes)
            if case.labelled:
                drawn = set(np.unique(labels))
                labels = resample(labels, case.channels[case.labelled].grid, target, labels=True)
                if lost := drawn - {0, *np.unique(labels)}:
                    name = self.classes[min(lost) - 1]
                    report.notes["vanished"] = f"the first channel's grid has no voxel of {name}"
            _write_volume(writer, next(names), labels, target)
        return [report]

    def indexes(self) -> list[str]:
        return ["dataset.json", "splits_final.json"]

    def write_indexes(self, exported: list[Entry], writer: Writer) -> None:
        labels = {"background": 0}
        for value, name in enumerate(self.classes, 1):
            while name in (*_RESERVED_LABELS, *labels):
                name += "_"
            labels[name] = value
        about = {
            "channel_names": {str(n): name for n, name in enumerate(self._channel_names)},
            "labels": labels,
            "numTraining": sum(entry.part != TEST for entry in exported),
            "file_ending": _ENDING,
        }
        writer.write("dataset.json", json_file(about))
        if self.folds and self.samples.masks:
            splits = self.splits()
            cases = {name: [e.name for e in exported if e.part in splits[name]] for name in splits}
            folds = [{side: cases[f"{f}_{side}"] for side in ("train", "val")} for f in self.folds]
            writer.write("splits_final.json", json_file(folds))
            log.info(
                "After nnUNetv2_plan_and_preprocess, copy splits_final.json into the data set's "
                "folder under nnUNet_preprocessed. Otherwise nnU-Net draws folds of its own."
            )

    def _is_ready(self, path: str, grid: Grid) -> bool:
        """Return whether a stored file is a NIfTI volume of one channel on this very grid."""
        reader = self.samples.reader
        if reader.format != "nifti":
            return False
        nibabel = import_extra("nibabel", "nifti", "export nnunet")
        with suppress(OSError, EOFError), reader.disk.open(path) as file, gzip.open(file) as stream:
            header = nibabel.Nifti1Header.from_fileobj(stream)
            is_there = np.allclose(header.get_sform(), grid.nifti_affine, rtol=1e-6, atol=1e-6)
            return is_there and header.get_data_shape() == grid.shape[::-1]
        return False


def _write_volume(writer: Writer, name: str, volume: Array, grid: Grid) -> None:
    with writer.building(name) as path:
        formats.write_volume("nifti", path, volume, grid)
