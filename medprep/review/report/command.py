"""The command from end to end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from medprep.errors import UsageError
from medprep.review.report import overview
from medprep.review.report.concern import LEVELS, Concern, Level, Passed
from medprep.review.report.folds import FoldReview
from medprep.review.report.inventory import Inventory
from medprep.review.report.masks import MaskReview
from medprep.review.report.oddities import check_images
from medprep.review.report.outcomes import check_opened, check_outcomes
from medprep.review.report.page import Card, counted, render_page
from medprep.review.report.plots import Plot
from medprep.review.report.thumbnails import gallery
from medprep.store.destination import Destination, Location

_NAME = "report.html"
_EXAMPLES = 6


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


def report(
    manifest: Location,
    *,
    folds: Location | None = None,
    label: str | Sequence[str] = (),
    masks: Location | None = None,
    out: Location | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Report:
    """Write one self-contained page on a converted data set, and return what needs attention.

    >>> report("train_images_manifest.csv", folds="train_folds.csv").concerns  # doctest: +SKIP
    """
    if label and folds is None:
        raise UsageError("--label names a column of the table of folds. Give --folds too.")
    inventory = Inventory(manifest)
    verdicts = [*check_outcomes(inventory), *check_images(inventory)]
    sections: dict[str, Sequence[Card | list[Plot]]] = {}
    if inventory.images:
        sections["Images"] = list(overview.describe_images(inventory))
        sections["Normalisation"] = list(overview.describe_normalisation(inventory))
    reviews = {
        "Folds": None if folds is None else FoldReview(folds, label, inventory),
        "Masks": None if masks is None else MaskReview(masks, inventory),
    }
    for name, review in reviews.items():
        if review:
            verdicts += review.check()
            sections[name] = list(review.describe())
    sections["Recipe"] = list(overview.describe_making(inventory))
    verdicts += check_opened(inventory)

    concerns = [verdict for verdict in verdicts if isinstance(verdict, Concern)]
    concerns.sort(key=lambda concern: LEVELS.index(concern.level))
    passed = [verdict for verdict in verdicts if isinstance(verdict, Passed)]
    examples = [gallery(inventory, concern.examples[:_EXAMPLES]) for concern in concerns]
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
    destination = inventory.destination if out is None else Destination.for_input(manifest, out)
    if not dry_run:
        with destination.publishing(_NAME) as scratch:
            scratch.write_bytes(page)
        destination.disk.flush()
    headings = [Heading(c.level, c.code, c.title, c.table.length) for c in concerns]
    return Report(counts, headings, [] if dry_run else [destination.locate(_NAME)])


def _sum_up(concerns: Sequence[Concern]) -> str:
    levels = Counter(concern.level for concern in concerns)
    if not levels["problem"] + levels["check"]:
        return "Nothing was found that needs attention."
    return f"{counted(levels['problem'], 'problem')}, {counted(levels['check'], 'thing')} to check."
