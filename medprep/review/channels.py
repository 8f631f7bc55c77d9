"""The channels of a converted image: their names, and which of them to show."""

from collections.abc import Sequence

import numpy as np

from medprep.imaging.frame import Array
from medprep.recipe import Recipe
from medprep.review.drawing.tile import to_eight_bits
from medprep.windows import AUTO_CT, PRESETS, Fixed, Window

_PRESET_NAMES = {Fixed(*numbers): name for name, numbers in PRESETS.items()}


def composite(array: Array, recipe: Recipe) -> Array:
    """Grey, or the first three channels as red, green and blue, in 8 bits."""
    shown = to_eight_bits(array if array.ndim == 2 else array[..., :3], not recipe.keeps_values)
    if shown.ndim == 3 and shown.shape[2] == 2:
        return np.dstack([shown, np.zeros_like(shown[..., 0])])
    return shown


def plainest_view(array: Array, recipe: Recipe, is_colour: bool) -> Array:
    """In 8 bits: the image's own slice, in the window that has the most contrast."""
    if array.ndim == 3:
        own = min(recipe.neighbours, key=abs)
        channels = np.array_split(array, len(recipe.neighbours), 2)[recipe.neighbours.index(own)]
        widths = [w.width if isinstance(w, Fixed) else 0 for w in _windows(recipe, array.shape[2])]
        array = channels if is_colour else channels[..., widths.index(min(widths))]
    return composite(array, recipe)


def channel_names(recipe: Recipe, channels: int, is_colour: bool) -> list[str]:
    """The window, and the neighbouring slice, that each channel holds."""
    windows = _windows(recipe, channels)
    names = ["red", "green", "blue"] if is_colour else list(map(_window_name, windows))
    if len(recipe.neighbours) > 1:
        names = [f"{name}, slice {step:+}" for step in recipe.neighbours for name in names]
    return names if len(names) == channels else [f"channel {n}" for n in range(channels)]


def _windows(recipe: Recipe, channels: int) -> Sequence[Window]:
    """On CT, one automatic window becomes three."""
    is_tripled = len(recipe.windows) == 1 and channels == 3 * len(recipe.neighbours)
    return AUTO_CT if is_tripled else recipe.windows


def _window_name(window: Window) -> str:
    if isinstance(window, Fixed) and window in _PRESET_NAMES:
        return f"{_PRESET_NAMES[window]} {window}"
    return "no window" if window == "none" else f"window {window}"
