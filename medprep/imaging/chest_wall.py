"""Finds the side of a mammogram on which the chest wall is. Headers are often wrong about it."""

from medprep.imaging.body import find_body, tissue_mask
from medprep.imaging.frame import Frame

MAMMOGRAM_MODALITIES = ("MG", "DX", "CR", "OT", "SC", "")  # stripped and scanned ones vary

_COARSE = 128
_TOUCHING, _APART = 0.02, 0.1  # of the image's width
_CLEAR_DIFFERENCE = 0.12  # in the share of tissue


def find_chest_wall(frame: Frame) -> str | None:
    """Return `left` or `right`, or None if the pixels do not show it."""
    if (body := find_body(frame)) is None:
        return None
    top, left, bottom, right = body.box
    columns = frame.stored.shape[1]
    gaps = left / columns, 1 - right / columns
    if min(gaps) < _TOUCHING and max(gaps) > _APART:
        return "left" if gaps[0] < gaps[1] else "right"
    # A breast that fills the image, or floats in it, is still tallest at the chest wall.
    step = max(1, (right - left) // _COARSE)
    tissue = tissue_mask(frame, step)[top // step : bottom // step, left // step : right // step]
    quarter = max(1, tissue.shape[1] // 4)
    lead = tissue[:, :quarter].mean() - tissue[:, -quarter:].mean() if tissue.size else 0
    if abs(lead) < _CLEAR_DIFFERENCE:
        return None
    return "left" if lead > 0 else "right"
