"""The section that leads the page: each concern with its cause, remedy, examples and files."""

from collections.abc import Iterator, Sequence

from medprep.review.report.concern import Concern, Passed, file_table
from medprep.review.report.inventory import Inventory
from medprep.review.report.page.markup import Html, counted, join, prose, tag
from medprep.review.report.page.table import render_tables
from medprep.review.report.thumbnails import gallery

_EXAMPLES, _MOST_OPEN = 6, 3
_ROOM_FOR_WORDS = 20_000  # bytes, for each concern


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


def describe_concerns(
    inventory: Inventory, concerns: Sequence[Concern], passed: Sequence[Passed], budget: int
) -> Html:
    """In at most `budget` bytes: long tables are cut to fit."""
    galleries = [gallery(inventory, concern.examples[:_EXAMPLES]) for concern in concerns]
    budget -= sum(len(pictures) + _ROOM_FOR_WORDS for pictures in galleries)
    tables = render_tables([concern.table for concern in concerns], budget)
    items = [
        _item(concern, galleries[n], tables[n], n < _MOST_OPEN and concern.level != "note")
        for n, concern in enumerate(concerns)
    ]
    return join([items, tag("ul", (tag("li", each.sentence) for each in passed), class_="passed")])


def _item(concern: Concern, pictures: Html, table: Html, is_open: bool) -> Html:
    heading = tag("summary", tag("span", concern.level, class_="level"), tag("b", concern.title))
    remedy = tag("p", tag("b", "What to do: "), prose(concern.remedy)) if concern.remedy else ""
    body = tag("div", tag("p", prose(concern.meaning)), remedy, pictures, table)
    return tag("details", heading, body, class_=concern.level, open=is_open, data_code=concern.code)
