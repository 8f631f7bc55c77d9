"""`medprep report`: runs the checks, and writes the page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from medprep.options import command
from medprep.privacy.guard import guard_output
from medprep.privacy.keys import given_key
from medprep.review.options import ReportOptions
from medprep.review.report import overview
from medprep.review.report.checks import EXAMPLES, check_images, check_opened, check_outcomes
from medprep.review.report.folds import FoldReview
from medprep.review.report.inventory import Inventory
from medprep.review.report.masks import MaskReview
from medprep.review.report.page import Panel, render_page
from medprep.review.report.plots import Plot
from medprep.review.report.thumbnails import gallery
from medprep.review.report.verdicts import LEVELS, Concern, Level, Passed
from medprep.store.destination import Destination
from medprep.summary import counted

_NAME = "report.html"


@dataclass(frozen=True)
class Heading:
    level: Level
    code: str
    title: str
    rows: int


@dataclass(frozen=True)
class Report:
    counts: dict[str, int]
    concerns: list[Heading]
    """What needs attention, the gravest first."""
    outputs: list[str]


@command(ReportOptions)
def report(options: ReportOptions) -> Report:
    """Return what needs attention.

    >>> import medprep
    >>> _ = medprep.convert("sample_data/train_images", out="prepared", limit=6)
    >>> report("prepared/manifest.csv").counts["Images"]
    6
    """
    inventory = Inventory(options.manifest)
    key = given_key(options.key_file)
    destination = (
        inventory.destination
        if options.out is None
        else Destination.for_input(options.manifest, options.out)
    )
    guard_output(destination, None, (row.source for row in inventory.rows), _NAME, "original names")
    verdicts = [*check_outcomes(inventory), *check_images(inventory)]
    sections: dict[str, Sequence[Panel | list[Plot]]] = {}
    if inventory.images:
        sections["Images"] = list(overview.describe_images(inventory))
        sections["Normalisation"] = list(overview.describe_normalisation(inventory))
    reviews = {
        "Folds": None
        if options.folds is None
        else FoldReview(options.folds, options.label, options.id_column, inventory, key),
        "Masks": None if options.masks is None else MaskReview(options.masks, inventory),
    }
    for name, review in reviews.items():
        if review:
            verdicts += review.check()
            sections[name] = list(review.describe())
    sections["Recipe"] = list(overview.describe_conversion(inventory))
    verdicts += check_opened(inventory)

    concerns = [verdict for verdict in verdicts if isinstance(verdict, Concern)]
    concerns.sort(key=lambda concern: LEVELS.index(concern.level))
    passed = [verdict for verdict in verdicts if isinstance(verdict, Passed)]
    examples = [gallery(inventory, concern.examples[:EXAMPLES]) for concern in concerns]
    counts = overview.count_things(inventory)
    page = render_page(
        [concern.table for concern in concerns],
        verdict=_sum_up(concerns),
        counts=counts,
        concerns=concerns,
        examples=examples,
        passed=passed,
        sections=sections,
    )
    if not options.dry_run:
        with destination.publishing(_NAME) as scratch:
            scratch.write_bytes(page)
    headings = [Heading(c.level, c.code, c.title, c.table.length) for c in concerns]
    return Report(counts, headings, [] if options.dry_run else [destination.locate(_NAME)])


def _sum_up(concerns: Sequence[Concern]) -> str:
    levels = Counter(concern.level for concern in concerns)
    if not levels["problem"] + levels["check"]:
        return "Nothing was found that needs attention."
    return f"{counted(levels['problem'], 'problem')}, {counted(levels['check'], 'thing')} to check."
