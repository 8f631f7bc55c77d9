"""Small pictures that travel inside the page."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from medprep.errors import InputError
from medprep.formats.images import encode_jpeg
from medprep.review.drawing.tile import Colour, Overlay, assign_colours, draw_tile
from medprep.review.preview.overlays import MaskLayer
from medprep.review.preview.pictures import name_of, plainest_view
from medprep.review.report.inventory import Inventory
from medprep.review.report.page.markup import Html, join, tag

_SIDE, _QUALITY = 192, 85


def gallery(inventory: Inventory, places: Sequence[int], masks: MaskLayer | None = None) -> Html:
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
        data = b64encode(encode_jpeg(tile, _QUALITY)).decode()
        picture = tag("img", src=f"data:image/jpeg;base64,{data}", alt=name, title=name)
        figures.append(tag("figure", picture, tag("figcaption", tag("bdi", name))))
    return join([_legend(colours), tag("div", figures, class_="gallery") if figures else ""])


def _legend(colours: Mapping[str, Colour]) -> Html:
    def key(name: str, colour: Colour) -> Html:
        swatch = tag("circle", cx=5, cy=5, r=5, fill=f"#{bytes(colour).hex()}")
        return tag("span", tag("svg", swatch, viewBox="0 0 10 10"), name)

    return tag("div", map(key, colours, colours.values()), class_="legend") if colours else Html()
