"""Warns of images that a `DataLoader` could not put in one batch."""

import logging
from collections import Counter
from contextlib import suppress

from medprep.errors import MedprepError
from medprep.splitting import Integers
from medprep.tables import Manifest
from medprep.training.samples import Samples

log = logging.getLogger(__name__)


def warn_of_unequal_shapes(
    samples: Samples, indices: Integers, manifest: Manifest, sizes: bool
) -> None:
    """Warn if the samples at `indices` differ in their channels or, with `sizes`, in size."""
    places = samples.first_places[indices].tolist()
    _warn_of_channels(samples, places, manifest)
    heights, widths = manifest.column("height"), manifest.column("width")
    if sizes and len(found := Counter(f"{heights[p]}x{widths[p]}" for p in places)) > 1:
        log.warning(
            "The images have %d sizes, such as %s and %s, so a DataLoader cannot batch them. "
            "Convert with --size, or give a transform.",
            *(len(found), *(size for size, _ in found.most_common(2))),
        )


def _warn_of_channels(samples: Samples, places: list[int], manifest: Manifest) -> None:
    # One image of each kind is read.
    traits = [manifest.column(name) for name in ("Modality", "colour", "channels")]
    examples = {tuple(column[place] for column in traits): place for place in places}
    if len(examples) < 2:
        return
    kinds: dict[int, set[str]] = {}
    for (modality, colour, _), place in examples.items():
        with suppress(MedprepError):  # it is raised again if that item is ever asked for
            _, _, *channels = samples.reader.frame(samples.frames[place]).shape
            kind = ("colour " if colour else "") + (modality or "other")
            kinds.setdefault(channels[0] if channels else 1, set()).add(kind)
    if len(kinds) > 1:
        log.warning(
            "The images differ in their number of channels (%s), so a DataLoader cannot batch "
            "them. Convert with as many windows for each modality, as with -w p1..p99 or a "
            "recipe's [[when]] tables, or take one modality with --where, or even them out in a "
            "transform.",
            "; ".join(f"{count} for {', '.join(sorted(kinds[count]))}" for count in sorted(kinds)),
        )
