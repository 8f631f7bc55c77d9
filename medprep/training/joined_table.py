"""The fold, the labels and the cells that a table gives to each image."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from medprep.converted import Converted
from medprep.errors import UsageError, suggest
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.settings import Location
from medprep.splitting import Integers, Label, label_columns, name_fits, read_folds, read_labels
from medprep.tables import Join, Manifest, Table, canonical_name, join
from medprep.training.samples import UNLISTED, LabelValues

log = logging.getLogger(__name__)

ClassOrders = Mapping[str, Sequence[object]]
"""For a column's name or glob, its classes in order."""


@dataclass(frozen=True)
class JoinedTable:
    """A table whose rows are tied to images. A *subject* is the images that one id names."""

    table: Table
    row_folds: Integers | None
    row_subject: Integers
    subject: Integers
    """For each place in the manifest, or `UNLISTED`."""
    id_column: int = 0
    long_labels: list[str] | None = None
    """The label that each row gives, if the ids are `ID_label`."""
    doubtful_line: int | None = None
    """A line whose id may be meant for an image that it does not name."""
    lost_to_reslicing: bool = False
    """Whether it tells apart source frames that a resliced stack no longer has."""

    @classmethod
    def joined(
        cls,
        path: Location,
        images: Converted,
        on: str | Sequence[str] | None,
        pseudonyms: Pseudonyms | None,
        flag: str,
    ) -> "JoinedTable":
        """Return a user's table, or a table of folds with its holdout, joined to the images."""
        table, folds = read_folds(path)
        joined = join(table, images, on, pseudonyms=pseudonyms, long=True, flag=flag)
        subject = _subject_of_each_image(joined, images, flag)
        row_subject = np.where(np.isin(joined.subject, subject), joined.subject, UNLISTED)
        lost = np.flatnonzero(row_subject == UNLISTED).tolist()
        if len(lost) == len(table):
            raise UsageError(
                f"No row of {path} names a converted image. In line {table.lines[0]}, "
                f"{joined.problem(0)}. {flag} names the id columns."
            )
        if lost:
            log.warning(
                "Rows of %s that fit no image, or several, and are left out: %d.", path, len(lost)
            )
        problems = ((row, joined.problem(row)) for row in lost)
        doubtful = (table.lines[row] for row, why in problems if why and why.reason != "no-image")
        return cls(
            table,
            folds,
            row_subject,
            subject,
            id_column=joined.id_columns[-1],
            long_labels=joined.labels,
            doubtful_line=next(doubtful, None),
            lost_to_reslicing=any(
                len(set(subject[s.frames])) > 1 for s in images.resliced.values()
            ),
        )

    @classmethod
    def of_patches(cls, patches: Manifest) -> "JoinedTable":
        """Return the table of patches itself, in which each row is about its own patch."""
        table, folds = read_folds(patches.location)
        rows = np.arange(len(patches))
        return cls(table.take(rows), None if folds is None else folds[rows], rows, rows)

    @property
    def fold_count(self) -> int:
        """0 if the table has no folds."""
        return 0 if self.row_folds is None else int(self.row_folds.max()) + 1

    def folds(self) -> Integers:
        """Return the fold of each place, or `UNLISTED`. The table must have folds."""
        assert self.row_folds is not None
        label = Label("fold", "numbers", np.arange(len(self.table)), self.row_folds.astype("f4"))
        return np.nan_to_num(self._by_subject(label), nan=UNLISTED).astype(np.int64)[self.subject]

    def cells(self, column: int) -> list[str | None]:
        """Return each place's cell, with `|` between several; None for a place without a row."""
        found: dict[int, dict[str, None]] = {}
        for subject, cell in zip(self.row_subject.tolist(), self.table.column(column), strict=True):
            found.setdefault(subject, {})[cell.strip()] = None
        joined = {subject: "|".join(filter(None, cells)) for subject, cells in found.items()}
        joined.pop(UNLISTED, None)
        return list(map(joined.get, self.subject.tolist()))

    def has(self, pattern: str) -> bool:
        """Return whether a name or a glob fits one of the table's columns."""
        return any(name_fits(column, pattern) for column in self.table.columns)

    def labels(self, pattern: str, orders: ClassOrders, negatives: bool, flag: str) -> LabelValues:
        """Return the labels that a name or a glob asks for.

        Args:
            pattern: Columns, or labels of a long table.
            orders: For a column's name or glob, its classes in order.
            negatives: Whether an image without a row has 0 for each label, and not NaN.
            flag: How the user gave `pattern`, for messages.
        """
        names, classes, columns = [], {}, []
        for column, parsed in self._parse(pattern, flag):
            order = next((orders[key] for key in orders if name_fits(column, key)), None)
            for label in self._with_classes(column, parsed, order, negatives):
                names.append(label.name)
                columns.append(self._by_subject(label))
                if label.classes:
                    classes[label.name] = label.classes
        values = np.stack(columns, axis=1)
        values[UNLISTED] = 0 if negatives else np.nan
        return LabelValues(names, classes, values, self.subject)

    def _parse(self, pattern: str, flag: str) -> Iterator[tuple[str, list[Label]]]:
        """Yield the name and the labels of each column that is asked for."""
        table = self.table
        if not self.long_labels or len(table.columns) != 2 or table.find(pattern) is not None:
            for column in label_columns(table, pattern, flag):
                yield table.columns[column], read_labels(table, column, self.long_labels, flag)
            return
        column = 1 - self.id_column
        labels = read_labels(table, column, self.long_labels, flag)
        if not (named := [label for label in labels if name_fits(label.name, pattern)]):
            hint = suggest(pattern, [label.name for label in labels])
            raise UsageError(f"{flag} {table.path} has no column or label '{pattern}'. {hint}")
        yield table.columns[column], named

    def _with_classes(
        self, column: str, labels: list[Label], order: Sequence[object] | None, negatives: bool
    ) -> Iterator[Label]:
        """Yield a column's labels with their classes in order.

        Where an image may have none or several of the classes, each becomes a 0/1 label.
        """
        if order is not None and labels[0].kind == "list":
            yield from list_in_order(column, labels, order)
            return
        # In such columns numbers name classes. In a plain `class`, 0 may well mean "none".
        is_id = canonical_name(column) in ("classid", "categoryid")
        is_class = is_id or canonical_name(column) == "class"
        for label in labels:
            if order is not None:
                label = in_order(label, order)
            elif (is_id and negatives) or (is_class and self._conflict(label)):
                label = label.as_categories()
            if label.classes and (negatives or self._conflict(label)):
                log.info("An image may have none or several of '%s': each is 0 or 1.", label.name)
                for number, name in enumerate(label.classes):
                    values = (label.values == number).astype(np.float32)
                    yield Label(f"{label.name}={name}", "list", label.rows, values)
            else:
                yield label

    def _by_subject(self, label: Label) -> NDArray[np.float32]:
        """Return each subject's value, and a last NaN for `UNLISTED`. Its rows must agree."""
        if label.kind not in ("masks", "list") and (lines := self._conflict(label)):
            raise UsageError(
                f"{self.table.path}: lines {lines[0]} and {lines[1]} name the same images but "
                f"differ in '{label.name}'. Name finer id columns, or merge those rows."
            )
        return self._highest(label)

    def _highest(self, label: Label) -> NDArray[np.float32]:
        values = np.full(self.row_subject.max() + 2, np.nan, np.float32)
        np.fmax.at(values, self.row_subject[label.rows], label.values)
        values[UNLISTED] = np.nan
        return values

    def _conflict(self, label: Label) -> list[int]:
        """Return two lines that give one subject different values, or no line."""
        subjects = self.row_subject[label.rows]
        is_lower = label.values < self._highest(label)[subjects]
        if not is_lower.any():
            return []
        lower = is_lower.argmax()
        higher = np.argmax((subjects == subjects[lower]) & (label.values > label.values[lower]))
        return sorted(self.table.lines[label.rows[row]] for row in (lower, higher))


def _subject_of_each_image(joined: Join, images: Converted, flag: str) -> Integers:
    """Return each place's subject, or `UNLISTED`. No image may belong to two."""
    status, subject = images.column("status"), np.full(len(images), UNLISTED)
    for number, named in enumerate(joined.subjects):
        places = [place for place in named if status[place] == "ok"]
        if (subject[places] != UNLISTED).any():
            line = joined.table.lines[int(np.argmax(joined.subject == number))]
            raise UsageError(
                f"{joined.table.path}, line {line}: that id and another name some of the same "
                f"images. Name other id columns with {flag}."
            )
        subject[places] = number
    for stack in images.resliced.values():
        subject[stack.slices] = subject[stack.frames].max()
    return subject


def spread_folds(folds: Integers, manifest: Manifest, fold_count: int) -> Integers:
    """Return `folds` with one for each unlisted place, so that no patient is on two sides.

    It is that of a listed image of its stack, study or patient, or else drawn for its patient.
    """
    spread, listed = folds.tolist(), np.flatnonzero(folds != UNLISTED).tolist()
    groups = [manifest.column(name) for name in ("stack", "StudyInstanceUID", "PatientID")]
    known = [{group[place]: spread[place] for place in listed if group[place]} for group in groups]
    drawn = set()
    for place in np.flatnonzero(folds == UNLISTED).tolist():
        names = [group[place] for group in groups]
        found = (fold[name] for name, fold in zip(names, known, strict=True) if name in fold)
        if (fold := next(found, None)) is None and (patient := names[2] or names[1] or names[0]):
            fold = zlib.crc32(patient.encode()) % fold_count
            drawn.add(patient)
        spread[place] = UNLISTED if fold is None else fold
    if drawn:
        log.warning("Patients without a row, each given a fold by its id: %d.", len(drawn))
    return np.array(spread)


def check_orders(orders: ClassOrders, names: Sequence[str]) -> None:
    """Raise if an order of classes is for none of these columns, and so would pass unnoticed."""
    for key in orders:
        if not any(name_fits(name, key) for name in names):
            raise UsageError(f"classes: '{key}' is not among the labels. {suggest(key, names)}")


def in_order(label: Label, order: Sequence[object]) -> Label:
    """Return a label whose values are its classes' places in `order`."""
    label = label.as_categories()
    numbers = np.array([*_places_in(order, label.classes, label.name), np.nan], np.float32)
    values = numbers[np.nan_to_num(label.values, nan=-1).astype(np.intp)]
    return replace(label, values=values, classes=tuple(map(str, order)))


def list_in_order(column: str, labels: list[Label], order: Sequence[object]) -> Iterator[Label]:
    """Yield a 0/1 label for each name of `order`, given those of a column of `A|B` lists."""
    lead = f"{column.strip()}="
    names = [label.name.removeprefix(lead) for label in labels]
    found = dict(zip(_places_in(order, names, column), labels, strict=True))
    absent = replace(labels[0], values=np.zeros_like(labels[0].values))
    for place, name in enumerate(order):
        yield replace(found.get(place, absent), name=f"{lead}{name}")


def _places_in(order: Sequence[object], classes: Sequence[str], name: str) -> list[int]:
    places = {str(text).strip().casefold(): place for place, text in enumerate(order)}
    if isinstance(order, str) or len(places) < len(order):
        raise UsageError(f"classes: give '{name}' a list that names each class once.")
    for text in classes:
        if text.casefold() not in places:
            raise UsageError(f"classes: '{name}' also has the class '{text}'. Add it to the list.")
    return [places[text.casefold()] for text in classes]
