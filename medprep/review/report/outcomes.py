"""The manifest's failures, skips and notes, by cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from medprep.notes import NOTES, REASONS
from medprep.review.images import spread
from medprep.review.report.concern import UNKNOWN, Concern, Passed, Verdict, file_table, patient_of
from medprep.review.report.inventory import Inventory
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
            "problem" if status == "failed" else "note",
            reason,
            f"{_files(rows)} {status}: {reason}",
            *REASONS.get(reason, UNKNOWN),
            file_table(rows, Message=lambda row: row["message"]),
        )
    if not any(status == "failed" for status, _ in reasons):
        yield Passed("No file failed.")
    for note, rows in sorted(notes.items()):
        code = NOTES.get(note, UNKNOWN)
        yield Concern(
            "check" if code.remedy else "note",
            note,
            f"{_files(rows)} noted: {note}",
            *code,
            file_table(rows, Patient=patient_of),
            spread([row for row in rows if row.is_converted and code.remedy], EXAMPLES),
        )


def check_opened(inventory: Inventory) -> Iterator[Concern]:
    """Yield a concern for files that could not be read. Call it after drawing the thumbnails."""
    if images := list(inventory.unreadable):
        yield Concern(
            "problem",
            "unreadable-output",
            f"{counted(len(images), 'image')} opened for this page could not be read",
            "Their converted files are gone or damaged. Only a few files were opened.",
            "`medprep verify MANIFEST` checks them all, and `medprep convert` writes them again.",
            file_table(images),
        )


def _files(rows: Sequence[ManifestRow]) -> str:
    return counted(len({row.source for row in rows}), "file")
