"""What a check finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from medprep.notes import Code
from medprep.review.report.page import Table
from medprep.tables.matching import Image

Level = Literal["problem", "check", "note"]
LEVELS: tuple[Level, ...] = ("problem", "check", "note")
UNKNOWN = Code("This version of medprep does not know the code.")


@dataclass(frozen=True)
class Concern:
    level: Level
    code: str
    title: str
    meaning: str
    remedy: str
    table: Table
    examples: Sequence[int] = ()
    """Places among the converted images, of which the first few are shown."""


@dataclass(frozen=True)
class Passed:
    """A check that found nothing, so that its silence is not mistaken for its absence."""

    sentence: str


Verdict = Concern | Passed


def file_table(
    images: Sequence[Image], places: Sequence[int], **columns: Callable[[int], str]
) -> Table:
    """A row for each place: its file, then the `columns`, each a function of the place."""
    cells: Mapping[str, Callable[[int], str]] = {
        "File": lambda place: images[place]["source"],
        **(
            {"Frame": lambda place: images[place]["frame"]}
            if any(images[place]["frame"] not in ("", "0") for place in places)
            else {}
        ),
        **{name.replace("_", " "): cell for name, cell in columns.items()},
    }
    return Table(list(cells), len(places), lambda n: [cell(places[n]) for cell in cells.values()])
