"""With `--folds`: what leaks from one fold into another, and how even the labels are."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from medprep.errors import UsageError
from medprep.review.report.concern import Concern, Passed, Verdict, file_table
from medprep.review.report.inventory import Inventory
from medprep.review.report.page import Card, Table, counted
from medprep.splitting import (
    HELD_OUT,
    Sheet,
    Spread,
    evident_patient,
    id_columns,
    measure_folds,
    open_sheet,
    read_with_holdout,
)
from medprep.store.destination import Location

log = logging.getLogger(__name__)


class FoldReview:
    def __init__(self, path: Location, labels: str | Sequence[str], inventory: Inventory) -> None:
        self._inventory = inventory
        table, fold = read_with_holdout(path)
        sheet = None
        for long in (None, *(table.columns[column] for column in id_columns(table))):
            with suppress(UsageError):  # its ids name no image when they are read this way
                sheet = sheet or open_sheet(table, long, inventory.images)
        if sheet is None or sheet.join is None:
            raise UsageError(
                f"No id in {path} names a converted file, folder, UID or patient of the manifest. "
                "For a pseudonymised manifest, make the folds with --join and --key-file."
            )
        ids, matching = sheet.join.ids, sheet.join.matching
        log.info("Joined '%s' to the images by %s.", table.columns[ids.column], matching.way)
        self._folds: dict[int, set[int]] = defaultdict(set)
        for code, number in sorted(set(zip(ids.images.codes.tolist(), fold.tolist(), strict=True))):
            for place in matching.found.get(ids.images.texts[code], ()):
                self._folds[place].add(number)
        self._unmatched_rows = len(sheet.join.unmatched())
        long = table.columns[ids.column] if sheet.long else None
        patient = evident_patient(Sheet(table))
        self._balance = measure_folds(path, group=patient or (), label=labels, long=long)

    def check(self) -> Iterator[Verdict]:
        yield from self._check_leaks()
        yield from self._check_coverage()

    def describe(self) -> Iterator[Card]:
        images, balance = self._inventory.images, self._balance
        counts = Counter(fold for theirs in self._folds.values() for fold in theirs)
        pairs = {(images[p]["PatientID"], f) for p, theirs in self._folds.items() for f in theirs}
        patients = Counter(fold for patient, fold in pairs if patient)
        lost = self._unmatched_rows
        yield Card(
            "Sizes",
            f"{counted(lost, 'row')} of the table name no converted image." if lost else "",
            Table.of(
                ["Fold", "Patients", "Images"],
                ([_name(f), f"{patients[f]:,}", f"{counts[f]:,}"] for f in sorted(counts)),
            ),
        )
        yield Card(
            "Label balance",
            "Rows of the table in each fold. Deviation is the worst fold's distance from an even "
            "share; no split that keeps groups whole can get below the bound.",
            self._balance_table([balance.rows, *balance.labels]),
        )

    def _check_leaks(self) -> Iterator[Verdict]:
        images = self._inventory.images
        patients = defaultdict(list)
        for place, image in enumerate(images):
            patients[image["PatientID"]].append(place)
        nameless = [[place] for place in patients.pop("", [])]
        remedy = "Make the folds with `medprep folds TABLE --join MANIFEST --group PatientID`."
        if leaks := self._leaks([*patients.values(), *nameless]):
            title = f"{counted(len(leaks), 'patient')} in more than one fold"
            yield self._leak("patient-in-two-folds", title, remedy, leaks)
        elif count := self._balance.leaked_groups:
            yield Concern(
                "problem",
                "patient-in-two-folds",
                f"{counted(count, 'patient or study', 'patients or studies')} of the table in "
                "more than one fold",
                "The manifest does not show this, but the table's own ids do.",
                "Make the folds again with `medprep folds TABLE --group COLUMN`.",
                Table.of(["Groups in several folds"], [[f"{count:,}"]]),
            )
        elif patients:
            yield Passed("No patient is in two folds.")
        if leaks := self._leaks(self._inventory.identical):
            title = f"{counted(len(leaks), 'set')} of identical images in more than one fold"
            remedy = "Keep one image of each set, and exclude the rest."
            yield self._leak("image-in-two-folds", title, remedy, leaks)
        elif self._inventory.is_recorded:
            yield Passed("No two identical images are in different folds.")

    def _check_coverage(self) -> Iterator[Concern]:
        images = self._inventory.images
        if rare := [label for label in self._balance.labels if 0 in label.counts]:
            yield Concern(
                "check",
                "label-not-in-fold",
                f"{counted(len(rare), 'label')} missing from a fold",
                "A score such as AUC is undefined in a fold that has no example.",
                "Give each to `medprep folds --label`, or use fewer folds.",
                self._balance_table(rare),
            )
        if unlisted := [place for place in range(len(images)) if place not in self._folds]:
            yield Concern(
                "check",
                "no-fold",
                f"{counted(len(unlisted), 'image')} in no fold",
                "No row of the table names them, so `medprep.Dataset` leaves them out.",
                "If they are to be trained on, label them and use `medprep folds --extend`.",
                file_table(images, unlisted, Patient=lambda place: images[place]["PatientID"]),
            )

    def _balance_table(self, spreads: Sequence[Spread]) -> Table:
        folds = (f"Fold {fold}" for fold in range(len(self._balance.rows.counts)))
        return Table.of(["Label", *folds, "Deviation", "Bound"], map(_balance_row, spreads))

    def _leaks(self, groups: Sequence[Sequence[int]]) -> list[list[int]]:
        listed = ([place for place in places if place in self._folds] for places in groups)
        return [ps for ps in listed if len({fold for p in ps for fold in self._folds[p]}) > 1]

    def _leak(self, code: str, title: str, remedy: str, leaks: list[list[int]]) -> Concern:
        images = self._inventory.images
        numbers = {place: n for n, places in enumerate(leaks, 1) for place in places}
        return Concern(
            "problem",
            code,
            title,
            "A model is then validated on what it was trained on, and its score is too good.",
            remedy,
            file_table(
                images,
                list(numbers),
                Set=lambda place: str(numbers[place]),
                Patient=lambda place: images[place]["PatientID"],
                Folds=lambda place: ", ".join(map(_name, sorted(self._folds[place]))),
            ),
        )


def _name(fold: int) -> str:
    return "holdout" if fold == HELD_OUT else f"fold {fold}"


def _balance_row(spread: Spread) -> list[str]:
    counts = (f"{count:,}" for count in spread.counts)
    return [spread.name, *counts, f"{spread.deviation:.1%}", f"{spread.bound:.1%}"]
