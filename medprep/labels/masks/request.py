"""Reads SRC, whether it is a table or label files, and says where its labels land."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from medprep.codes import LABEL_CODES
from medprep.converted import Converted
from medprep.errors import UsageError
from medprep.imaging.placement import place
from medprep.labels.annotation import Labels
from medprep.labels.linking.linker import LinkedFile
from medprep.labels.linking.tree import LabelTree
from medprep.labels.masks.classes import Classes
from medprep.labels.masks.dialect import DialectFlags, recognise_data_set
from medprep.labels.masks.from_files import count_patients, file_targets, read_files
from medprep.labels.masks.from_table import TableImages
from medprep.labels.masks.targets import Targets
from medprep.labels.readers import TABLES, format_of
from medprep.labels.readers.file import LabelFile, ReadOptions
from medprep.labels.runs.codec import Size
from medprep.lists import natural_order
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.runner.workers import Workers
from medprep.sources.readers import FileReader
from medprep.store.destination import Location, is_url
from medprep.summary import Progress, Summary, Tally


@dataclass(frozen=True)
class Request:
    """The arguments of `masks` that bear on reading."""

    src: Location
    options: ReadOptions
    images: Converted | Location | bool
    pseudonyms: Pseudonyms | None
    rules: Sequence[str]
    flags: DialectFlags
    source_size: Size | None
    size: Size | None
    fit: str

    def __post_init__(self) -> None:
        if self.manifest and self.size:
            raise UsageError("The manifest sets the size of the masks: leave out --size.")
        if (threshold := self.options.threshold) is not None and not 0 < threshold <= 1:
            raise UsageError(f"--threshold {threshold:g}: give a share of the maximum, as 0.5 is.")

    @property
    def manifest(self) -> Converted | None:
        return self.images if isinstance(self.images, Converted) else None

    def find_targets(
        self, shares_files: bool, workers: Workers, progress: Progress | None
    ) -> Targets:
        """Return the images and stacks that get masks, each with its annotations by class."""
        if labels := self._read_table():
            classes = Classes(self.rules)
            found = self._table_targets(labels, classes, shares_files, workers)
            return replace(found, left_out=classes.left_out)
        if not self.manifest:
            raise UsageError(
                f"{self.src} is not a table. Label files land on converted images: run "
                "`medprep convert`, and give --images with its manifest.csv."
            )
        has_columns = replace(self.options, threshold=None) != ReadOptions()
        if has_columns or self.flags != DialectFlags() or self.source_size:
            raise UsageError(
                f"{self.src} is not a table: leave out the flags for runs and columns."
            )
        classes = Classes(self.rules, self.pseudonyms)
        tree, files = self._read_files(workers, progress)
        found = file_targets(files, classes)
        return replace(found, tree=tree, left_out=[] if self.pseudonyms else classes.left_out)

    def list_structures(self, workers: Workers, progress: Progress | None) -> Summary:
        """Return a summary of the files read, with each structure's count in its details."""
        tally = Tally(LABEL_CODES)
        if labels := self._read_table():
            pairs = {(a.class_name, a.refers_to) for a in labels.annotations if a.shape}
            counts = dict.fromkeys(labels.classes, 0) | Counter(name for name, _ in pairs)
            tally.count(str(self.src), "ok")
        else:
            counts = count_patients(files := self._read_files(workers, progress)[1])
            for file in files:
                reason, message = file.problem.args if file.problem else ("", "")
                tally.count(file.source.name, LABEL_CODES.status(reason), reason, message)
        ordered = {name: counts[name] for name in sorted(counts, key=natural_order)}
        details = {"structures": ordered, "counted": "images" if labels else "patients"}
        return replace(tally.summary(), details=dict(details))

    def _read_table(self) -> Labels | None:
        """Return what SRC holds if it is a table, and None if it is or holds label files."""
        path = Path(self.src)
        if is_url(self.src) or path.is_dir() or _is_archive_of_files(path):
            return None
        try:
            stream = path.open("rb")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        with closing(FileReader(stream)) as reader:
            file = LabelFile(path, reader, self.options)
            format = None if format_of(file) else format_of(file, TABLES)
            return format.read(file) if format else None

    def _table_targets(
        self, labels: Labels, classes: Classes, shares_files: bool, workers: Workers
    ) -> Targets:
        images = TableImages(labels, classes, self.source_size, self.options.id_columns)
        if isinstance(self.images, Converted):
            targets = images.on_manifest(self.images, self.pseudonyms)
        else:
            known = self.flags.dialect or recognise_data_set(labels)
            targets = images.by_id(self.images, known, workers)
        for target in targets if self.size else ():
            if target.size and min(target.size) > 0:
                target.placement = place(*target.size, size=self.size, fit=self.fit)
        return images.complete(targets, self.flags, shares_files)

    def _read_files(
        self, workers: Workers, progress: Progress | None
    ) -> tuple[LabelTree, list[LinkedFile]]:
        if self.manifest and self.manifest.is_pseudonymised != bool(self.pseudonyms):
            raise UsageError("Give --key-file if the manifest is pseudonymised, and only then.")
        tree = LabelTree(self.src, self.options, self.pseudonyms)
        tree.search(self.manifest, self.pseudonyms, workers, progress)
        return tree, read_files(tree, self.manifest, self.pseudonyms, workers, progress)


def _is_archive_of_files(path: Path) -> bool:
    """Return whether it is a zip archive to search for label files, and not a zipped table."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.lower() for name in archive.namelist()]
    except (zipfile.BadZipFile, ValueError):
        return False
    return not any(name.endswith((".csv", ".tsv", ".json", ".txt")) for name in names)
