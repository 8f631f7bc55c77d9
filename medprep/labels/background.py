"""Recognises the channel that a softmax gives the background, which is no class."""

from collections.abc import Sequence


def starts_with_background(areas: Sequence[int], whole: int) -> bool:
    """Return whether the first channel has most of `whole`, and the others have just the rest.

    `areas` counts each channel's pixels. A threshold leaves some to no channel, or to two.
    """
    return len(areas) > 1 and areas[0] > whole / 2 and 0.9 * whole <= sum(areas) <= 1.1 * whole
