"""With `--folds`: what leaks from one fold into another, and how even the labels are."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from medprep.lists import as_list, group_by
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.review.report.inventory import Inventory
from medprep.review.report.page import PageTable, Panel
from medprep.review.report.verdicts import Concern, Passed, Verdict, file_table, patient_of
from medprep.settings import Location
from medprep.splitting import HELD_OUT, Spread, measure_folds, require_folds
from medprep.summary import counted
from medprep.tables import ManifestRow, join


class FoldReview:
    def __init__(
        self,
        path: Location,
        labels: str | Sequence[str],
        on: str | Sequence[str] | None,
        inventory: Inventory,
        pseudonyms: Pseudonyms | None,
    ) -> None:
        self._inventory = inventory
        table, fold = require_folds(path)
        manifest = inventory.converted
        joined = join(table, manifest, on, pseudonyms=pseudonyms, long=True)
        self._folds: dict[ManifestRow, set[int]] = defaultdict(set)
        for subject, number in set(zip(joined.subject.tolist(), fold.tolist(), strict=True)):
            for place in joined.subjects[subject] if subject >= 0 else ():
                if (image := inventory.rows[place]).is_converted:
                    self._folds[image].add(number)
        self._unmatched_rows = int((joined.subject < 0).sum())
        self._balance = measure_folds(table, fold, as_list(labels), joined)

    def check(self) -> Iterator[Verdict]:
        yield from self._check_leaks()
        yield from self._check_coverage()

    def describe(self) -> Iterator[Panel]:
        balance = self._balance
        counts = Counter(fold for theirs in self._folds.values() for fold in theirs)
        pairs = {(p.patient, f) for p, theirs in self._folds.items() for f in theirs}
        patients = Counter(fold for patient, fold in pairs if patient)
        lost = self._unmatched_rows
        yield Panel(
            "Sizes",
            f"{counted(lost, 'row')} of the table name no converted image." if lost else "",
            PageTable.of(
                ["Fold", "Patients", "Images"],
                ([_name(f), f"{patients[f]:,}", f"{counts[f]:,}"] for f in sorted(counts)),
            ),
        )
        yield Panel(
            "Label balance",
            "Rows of the table in each fold. Deviation is the worst fold's distance from an even "
            "share; no split that keeps groups whole can get below the bound.",
            self._balance_table([balance.rows, *balance.labels]),
        )

    def _check_leaks(self) -> Iterator[Verdict]:
        images = self._inventory.images
        patients = group_by(images, lambda image: image.patient or image)  # a blank is nobody's id
        if leaks := self._leaks(patients):
            title = f"{counted(len(leaks), 'patient')} in more than one fold"
            yield self._leak_concern("patient-in-two-folds", title, leaks)
        elif count := self._balance.leaked_groups:
            yield Concern.of(
                "patient-in-two-folds",
                f"{counted(count, 'patient or study', 'patients or studies')} of the table in "
                "more than one fold",
                PageTable.of(["Groups in several folds"], [[f"{count:,}"]]),
            )
        elif any(map(patient_of, images)):
            yield Passed("No patient is in two folds.")
        if leaks := self._leaks(self._inventory.identical):
            title = f"{counted(len(leaks), 'set')} of identical images in more than one fold"
            yield self._leak_concern("image-in-two-folds", title, leaks)
        elif self._inventory.is_recorded:
            yield Passed("No two identical images are in different folds.")

    def _check_coverage(self) -> Iterator[Concern]:
        images = self._inventory.images
        if rare := [label for label in self._balance.labels if 0 in label.counts]:
            yield Concern.of(
                "label-not-in-fold",
                f"{counted(len(rare), 'label')} missing from a fold",
                self._balance_table(rare),
            )
        if unlisted := [image for image in images if image not in self._folds]:
            yield Concern.of(
                "no-fold",
                f"{counted(len(unlisted), 'image')} in no fold",
                file_table(unlisted, Patient=patient_of),
            )

    def _balance_table(self, spreads: Sequence[Spread]) -> PageTable:
        folds = (f"Fold {fold}" for fold in range(len(self._balance.rows.counts)))
        rows = (spread.cells(decimals=1) for spread in spreads)
        return PageTable.of(["Label", *folds, "Deviation", "Bound"], rows)

    def _leaks(self, groups: Sequence[Sequence[ManifestRow]]) -> list[list[ManifestRow]]:
        """Return the listed images of each group that is in more than one fold."""
        listed = ([image for image in found if image in self._folds] for found in groups)
        return [group for group in listed if len({f for i in group for f in self._folds[i]}) > 1]

    def _leak_concern(self, code: str, title: str, leaks: list[list[ManifestRow]]) -> Concern:
        numbers = {image: n for n, found in enumerate(leaks, 1) for image in found}
        return Concern.of(
            code,
            title,
            file_table(
                list(numbers),
                Set=lambda image: str(numbers[image]),
                Patient=patient_of,
                Folds=lambda image: ", ".join(map(_name, sorted(self._folds[image]))),
            ),
        )


def _name(fold: int) -> str:
    return "holdout" if fold == HELD_OUT else f"fold {fold}"
