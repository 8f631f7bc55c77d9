"""The manifest's failures, skips and notes, by cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from medprep.notes import NOTES, REASONS
from medprep.review.pictures import spread
from medprep.review.report.concern import UNKNOWN, Concern, Passed, Verdict, file_table
from medprep.review.report.inventory import Inventory
from medprep.review.report.page import counted
from medprep.tables.matching import Image

_EXAMPLES = 6


def check_outcomes(inventory: Inventory) -> Iterator[Verdict]:
    reasons, notes = defaultdict(list), defaultdict(list)
    rows = [*inventory.images, *inventory.others]  # so that an image has its own place
    for place, row in enumerate(rows):
        if row["status"] != "ok":
            reasons[row["status"], row["reason"]].append(place)
        if row["notes"] and row["reason"] != "excluded":  # what is left out needs no remedy
            for note in row["notes"].split(";"):
                notes[note].append(place)
    for (status, reason), places in sorted(reasons.items()):
        code = REASONS.get(reason, UNKNOWN)
        yield Concern(
            "problem" if status == "failed" else "note",
            reason,
            f"{_files(rows, places)} {status}: {reason}",
            *code,
            file_table(rows, places, Message=lambda place: rows[place]["message"]),
        )
    if not any(status == "failed" for status, _ in reasons):
        yield Passed("No file failed.")
    for note, places in sorted(notes.items()):
        code = NOTES.get(note, UNKNOWN)
        pictured = [place for place in places if place < len(inventory.images) and code.remedy]
        yield Concern(
            "check" if code.remedy else "note",
            note,
            f"{_files(rows, places)} noted: {note}",
            *code,
            file_table(rows, places, Patient=lambda place: rows[place]["PatientID"]),
            spread(pictured, _EXAMPLES),
        )


def check_opened(inventory: Inventory) -> Iterator[Concern]:
    """Last of all checks, since every thumbnail is a test of its file."""
    if places := sorted(inventory.unreadable):
        yield Concern(
            "problem",
            "unreadable-output",
            f"{counted(len(places), 'image')} opened for this page could not be read",
            "Their converted files are gone or damaged. Only a few files were opened.",
            "`medprep verify MANIFEST` checks them all, and `medprep convert` writes them again.",
            file_table(inventory.images, places),
        )


def _files(rows: Sequence[Image], places: Sequence[int]) -> str:
    return counted(len({rows[place]["source"] for place in places}), "file")
