"""The manifest's failures, skips and notes, by cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from medprep.codes import IMAGE_CODES
from medprep.review.choosing import spread
from medprep.review.report.inventory import Inventory
from medprep.review.report.verdicts import Concern, Passed, Verdict, file_table, patient_of
from medprep.summary import counted
from medprep.tables import ManifestRow

EXAMPLES = 6
"""How many of a concern's images are pictured."""


def check_outcomes(inventory: Inventory) -> Iterator[Verdict]:
    reasons, notes = defaultdict(list), defaultdict(list)
    for row in inventory.rows:
        if not row.is_converted:
            reasons[row.status, row.reason].append(row)
        if row.reason != "excluded":  # what is left out needs no remedy
            for note in row.notes:
                notes[note].append(row)
    for (status, reason), rows in sorted(reasons.items()):
        yield Concern(
            reason,
            IMAGE_CODES.reason(reason),
            f"{_files(rows)} {status}: {reason}",
            file_table(rows, Message=lambda row: row["message"]),
        )
    if not any(status == "failed" for status, _ in reasons):
        yield Passed("No file failed.")
    for note, rows in sorted(notes.items()):
        code = IMAGE_CODES.note(note)
        yield Concern(
            note,
            code,
            f"{_files(rows)} noted: {note}",
            file_table(rows, Patient=patient_of),
            spread([row for row in rows if row.is_converted and code.remedy], EXAMPLES),
        )


def check_opened(inventory: Inventory) -> Iterator[Concern]:
    """Yield a concern for files that could not be read. Call it after drawing the thumbnails."""
    if images := list(inventory.unreadable):
        yield Concern.of(
            "unreadable-output",
            f"{counted(len(images), 'image')} opened for this page could not be read",
            file_table(images),
        )


def _files(rows: Sequence[ManifestRow]) -> str:
    return counted(len({row.source for row in rows}), "file")
