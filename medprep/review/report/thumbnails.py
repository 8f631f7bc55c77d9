"""Small pictures that travel inside the page."""

from collections.abc import Sequence

from medprep.errors import InputError
from medprep.formats.images import encode_jpeg
from medprep.review.drawing.tile import Overlay, assign_colours, draw_tile
from medprep.review.overlays import MaskLayer
from medprep.review.pictures import name_of, plainest_view
from medprep.review.report.inventory import Inventory
from medprep.review.report.page import Gallery

_SIDE, _QUALITY = 192, 85


def gallery(inventory: Inventory, places: Sequence[int], masks: MaskLayer | None = None) -> Gallery:
    colours = assign_colours(masks.names if masks else ())
    figures = []
    for place in places:
        # Text in the pixels may be a name, and a page is passed on more freely than images are.
        has_text = "burned-in" in inventory.images[place]["notes"].split(";")
        if has_text or (array := inventory.read(place)) is None:
            continue
        name, overlay = name_of(inventory.images[place]), Overlay()
        try:
            overlay = Overlay(masks.read(place) if masks else {})
        except InputError as error:
            name += f" (mask {error.reason})"
        view = plainest_view(array, inventory.recipe, bool(inventory.images[place].get("colour")))
        tile = draw_tile(view, _SIDE, overlay, colours)
        figures.append((name, encode_jpeg(tile, _QUALITY)))
    return Gallery(figures, colours)
