"""From rows with keys and labels to a fold for each."""

import logging
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from medprep.errors import UsageError
from medprep.splitting.bounds import Integers
from medprep.splitting.files import HELD_OUT
from medprep.splitting.grouping import link_rows
from medprep.splitting.groups import Link, bind
from medprep.splitting.search import FREE, split
from medprep.splitting.sheet import Sheet

log = logging.getLogger(__name__)

_FINEST_HOLDOUT = 1000


def assign(
    counts: Integers, earlier: Integers, folds: int, holdout: float | None, seed: int
) -> Integers:
    """Each group's fold or `HELD_OUT`. `earlier` has those already settled, else `FREE`.

    The holdout is drawn first, so it is the same for any number of folds.
    """
    held = earlier == HELD_OUT
    if holdout:
        share = Fraction(holdout).limit_denominator(_FINEST_HOLDOUT)
        shares = (share.denominator - share.numerator, share.numerator)
        held = split(counts, shares, seed, np.where(earlier == FREE, FREE, held)) == 1
        if not held.any():
            raise UsageError(
                f"--holdout {holdout} comes to no whole group of the {(earlier == FREE).sum():,} "
                "that are free to go there. Raise it."
            )
    if (left := int((~held).sum())) < folds:
        raise UsageError(
            f"{folds} folds need {folds} groups, and there {'is' if left == 1 else 'are'} "
            f"{left}{' outside the holdout' if held.any() else ''}. "
            "Lower --folds, or check that --group names the patient."
        )
    fold = np.full(len(counts), HELD_OUT)
    fold[~held] = split(counts[~held], [1] * folds, seed, earlier[~held])
    return fold


def bind_to_earlier(
    sheet: Sheet, links: Mapping[str, Link], old: Sheet, old_fold: Integers, groups: Sequence[str]
) -> tuple[Integers, Integers]:
    """Each row's group, and each group's fold in the old table, or `FREE` if it is new."""
    both = dict(links)
    for name, link in link_rows(old, groups, report=False).items():
        shifted = Link(link.rows + len(sheet), link.keys)
        both[name] = links[name].followed_by(shifted) if name in links else shifted
    everyone = bind(list(both.values()), len(sheet) + len(old))
    used, group = np.unique(everyone[: len(sheet)], return_inverse=True)
    old_group = everyone[len(sheet) :]
    known = np.full(everyone.max() + 1, FREE)
    known[old_group] = old_fold
    torn = np.intersect1d(old_group[known[old_group] != old_fold], used)
    if len(torn):
        rows = np.flatnonzero(everyone[: len(sheet)] == torn[0])
        raise UsageError(
            f"--extend: a group of {sheet.some_rows(rows)} in {sheet.table.path} is in several "
            f"folds of {old.table.path}, so it cannot stay where it was without a leak. "
            "Use the --group that made the old folds, or make new ones."
        )
    kept = int((known[used] != FREE).sum())
    level = logging.INFO if kept else logging.WARNING
    message = "Groups that keep their place in %s: %d. New groups: %d."
    log.log(level, message, old.table.path, kept, len(used) - kept)
    return group, known[used]
