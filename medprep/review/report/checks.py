"""The checks of a manifest: its failures and notes, and images that may be unfit to train on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from medprep.codes import IMAGE_CODES
from medprep.imaging.frame import Array
from medprep.lists import group_by
from medprep.review.choosing import spread
from medprep.review.report.inventory import Inventory
from medprep.review.report.page import PageTable
from medprep.review.report.plots import number
from medprep.review.report.verdicts import (
    Concern,
    Passed,
    Verdict,
    file_table,
    modality_of,
    patient_of,
)
from medprep.summary import counted
from medprep.tables import ManifestRow

EXAMPLES = 6
"""How many of a concern's images are pictured."""
_FEWEST_PEERS = 10  # among fewer images of a kind, none can be called unusual
_FENCE = 3  # Tukey's "far out": this many interquartile ranges beyond a quartile
_LEAST_RANGE = 0.05  # of the usual contrast, so that like images do not make any change an outlier
_RARE_SHARE = 0.05
_UNUSUAL_RATIO = 1.5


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


def check_images(inventory: Inventory) -> Iterator[Verdict]:
    if inventory.images:
        yield from _shared_images(inventory)
        yield _blank(inventory)
        yield _saturated(inventory)
        yield _intensity(inventory)
        yield _size(inventory)
        yield _spacing(inventory)


def _shared_images(inventory: Inventory) -> Iterator[Verdict]:
    if not inventory.is_recorded:
        yield Concern.of(
            "no-records",
            "Identical images were not looked for, and scanners are unknown",
            PageTable.of(["Images measured"], [[f"{len(inventory.greys):,}"]]),
        )
        return
    sets = [
        found for found in inventory.identical if len({image.patient for image in found} - {""}) > 1
    ]
    if not sets:
        yield Passed("No image is under two patients.")
        return
    numbers = {image: n for n, found in enumerate(sets, 1) for image in found}
    yield Concern.of(
        "identical-images",
        f"{counted(len(numbers), 'image')} with an identical copy under another patient",
        file_table(
            list(numbers),
            Set=lambda image: str(numbers[image]),
            Copy=lambda image: "first" if sets[numbers[image] - 1][0] == image else "surplus",
            Patient=patient_of,
        ),
        list(numbers),
    )


def _blank(inventory: Inventory) -> Verdict:
    greys = inventory.greys
    found = [image for image in greys if inventory.is_blank(image)]
    if not found:
        return Passed(f"No image{inventory.of_sampled} is blank.")
    return Concern.of(
        "blank",
        f"{counted(len(found), 'image')}{inventory.of_sampled} blank, or nearly so",
        file_table(
            found,
            Patient=patient_of,
            Black=lambda image: f"{greys[image].lowest_share:.1%}",
        ),
        found,
    )


def _saturated(inventory: Inventory) -> Verdict:
    greys = inventory.greys
    found = [image for image in greys if inventory.is_saturated(image)]
    if not found:
        return Passed(f"No image{inventory.of_sampled} is saturated.")
    found.sort(key=lambda image: -greys[image].highest_share)
    return Concern.of(
        "saturated",
        f"{counted(len(found), 'image')}{inventory.of_sampled} saturated",
        file_table(
            found,
            Patient=patient_of,
            White=lambda image: f"{greys[image].highest_share:.1%}",
        ),
        found,
    )


def _intensity(inventory: Inventory) -> Verdict:
    excess: dict[ManifestRow, float] = {}
    usual: dict[ManifestRow, str] = {}
    for peers in inventory.peers:
        if len(peers.images) < _FEWEST_PEERS:
            continue
        means = peers.means.mean(axis=1)
        low, median, high = np.percentile(means, (25, 50, 75))
        reach = _FENCE * max(high - low, _LEAST_RANGE * np.median(peers.deviations), 1e-9)
        beyond = np.maximum(low - means, means - high) / reach
        for n in np.flatnonzero(beyond > 1):
            image = peers.images[n]
            if not (inventory.is_blank(image) or inventory.is_saturated(image)):
                excess[image], usual[image] = beyond[n], number(median)
    if not excess:
        return Passed(f"No image{inventory.of_sampled} is far brighter or darker than its like.")
    found = sorted(excess, key=lambda image: -excess[image])
    return Concern.of(
        "unusual-intensity",
        f"{counted(len(found), 'image')}{inventory.of_sampled} unusually bright or dark",
        file_table(
            found,
            Modality=modality_of,
            Mean=lambda image: number(float(np.mean(inventory.greys[image].mean))),
            Usual_mean=usual.__getitem__,
        ),
        found,
    )


def _size(inventory: Inventory) -> Verdict:
    usual: dict[ManifestRow, str] = {}
    for found in _by_modality(inventory):
        sizes = [image.source_size for image in found]
        counts, median = Counter(sizes), np.median(sizes, axis=0)
        # Where nearly all have one size, any other is odd. Radiographs all differ a little.
        is_uniform = max(counts.values()) >= (1 - _RARE_SHARE) * len(found)
        odd = _far_from(np.array(sizes), median, 1 if is_uniform else _UNUSUAL_RATIO)
        for n in np.flatnonzero(odd):
            if counts[sizes[n]] <= _RARE_SHARE * len(found):
                usual[found[n]] = "{:.0f} x {:.0f}".format(*median)
    if not usual:
        return Passed("No image has an unusual size.")
    return Concern.of(
        "unusual-size",
        f"{counted(len(usual), 'image')} of an unusual size",
        file_table(
            list(usual),
            Modality=modality_of,
            Size=lambda image: f"{image['Rows']} x {image['Columns']}",
            Usual_size=usual.__getitem__,
        ),
        list(usual),
    )


def _spacing(inventory: Inventory) -> Verdict:
    spacings = inventory.source_spacings
    usual: dict[ManifestRow, str] = {}
    for peers in _by_modality(inventory):
        places = np.array([image.index for image in peers])
        places = places[np.isfinite(spacings[places]).all(axis=1)]
        if len(places) >= _FEWEST_PEERS:
            low, median, high = np.percentile(spacings[places], (25, 50, 75), axis=0)
            nearest = spacings[places].clip(low, high)
            odd = places[_far_from(spacings[places], nearest, _UNUSUAL_RATIO)]
            usual |= {inventory.rows[place]: _millimetres(median) for place in odd}
    if not usual:
        return Passed("No image has an unusual pixel spacing.")
    return Concern.of(
        "unusual-spacing",
        f"{counted(len(usual), 'image')} with an unusual pixel spacing",
        file_table(
            list(usual),
            Modality=modality_of,
            Spacing=lambda image: _millimetres(spacings[image.index]),
            Usual_spacing=usual.__getitem__,
        ),
        list(usual),
    )


def _by_modality(inventory: Inventory) -> list[list[ManifestRow]]:
    groups = group_by(inventory.images, modality_of)
    return [found for found in groups if len(found) >= _FEWEST_PEERS]


def _far_from(pairs: Array, usual: Array, ratio: float) -> Array:
    return np.asarray(((pairs > usual * ratio) | (pairs * ratio < usual)).any(axis=1))


def _millimetres(pair: Array) -> str:
    return "{:.3g} x {:.3g} mm".format(*pair)
