"""Lays out a contact sheet: a title, a legend, and a card of labelled tiles for each image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from medprep.imaging.frame import Array
from medprep.review.drawing.tile import Colour

_WIDTH = 1800  # cards wrap at about this many pixels
_MARGIN, _GAP, _LINE = 16, 3, 20
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45
_PAPER, _INK, _FAINT_INK = (30, 33, 39), (236, 239, 244), (158, 168, 182)


class Card(NamedTuple):
    name: str
    tiles: Sequence[tuple[str, Array]]
    """Each with its label."""


def draw_sheet(title: str, legend: Mapping[str, Colour], groups: Sequence[Sequence[Card]]) -> Array:
    """Return an RGB picture, in which each group of cards starts a new line."""
    drawn_groups = [list(map(_draw_card, cards)) for cards in groups]
    drawn = [card for cards in drawn_groups for card in cards]
    column = max(card.shape[1] for card in drawn)
    across = min(len(drawn), max(1, _WIDTH // column))
    width = max(across * (column + _MARGIN) - _MARGIN, min(_measure(title), _WIDTH))
    swatches = [_draw_swatch(name, colour, width) for name, colour in legend.items()]
    heading = [_draw_text(title, width, _INK), *_wrap(swatches, width)]
    lines = [
        _join(heading, 0, 0),
        *(line for cards in drawn_groups for line in _wrap(cards, width)),
    ]
    return _frame(_join(lines, 0, _MARGIN - _GAP))


def _draw_card(card: Card) -> Array:
    width = max(max(tile.shape[:2]) for _, tile in card.tiles) // 2  # the least that a label needs
    tiles = [
        _join([tile, _draw_text(label, max(tile.shape[1], width), _FAINT_INK)], 0, 0)
        for label, tile in card.tiles
    ]
    strip = _join([_join(line, 1, _GAP) for line in _lines(tiles, _WIDTH, _GAP)], 0, _GAP)
    return _join([_draw_text(card.name, strip.shape[1], _INK, keep_end=True), strip], 0, 0)


def _draw_swatch(name: str, colour: Colour, room: int) -> Array:
    swatch = _blank(_LINE, _LINE - 2)
    swatch[4:-4, :12] = colour
    return _join([swatch, _draw_text(name, min(_measure(name), room - _LINE), _INK)], 1, 0)


def _draw_text(text: str, width: int, ink: Colour, keep_end: bool = False) -> Array:
    """One line, cut with dots where it is too long. The end of a path says the most."""
    shown = text = _printable(text)
    while text and _measure(shown) > width:
        text = text[1:] if keep_end else text[:-1]
        shown = f"...{text}" if keep_end else f"{text}..."
    line = _blank(_LINE, width)
    cv2.putText(line, shown, (0, _LINE - 6), _FONT, _FONT_SCALE, ink, 1, cv2.LINE_AA)
    return line


def _measure(text: str) -> int:
    return cv2.getTextSize(_printable(text), _FONT, _FONT_SCALE, 1)[0][0] + 2


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _wrap(pictures: Sequence[Array], width: int) -> list[Array]:
    return [_join(line, 1, _MARGIN) for line in _lines(pictures, width, _MARGIN)]


def _lines(pictures: Sequence[Array], width: int, gap: int) -> Iterator[list[Array]]:
    line: list[Array] = []
    for picture in pictures:
        if line and sum(p.shape[1] + gap for p in line) + picture.shape[1] > width:
            yield line
            line = []
        line.append(picture)
    if line:
        yield line


def _join(pictures: Sequence[Array], axis: int, gap: int) -> Array:
    """Downwards (axis 0) or across (axis 1), aligned at the top left."""
    size = [max(picture.shape[a] for picture in pictures) for a in (0, 1)]
    size[axis] = sum(picture.shape[axis] + gap for picture in pictures) - gap
    joined, corner = _blank(*size), [0, 0]
    for picture in pictures:
        joined[corner[0] :, corner[1] :][: picture.shape[0], : picture.shape[1]] = picture
        corner[axis] += picture.shape[axis] + gap
    return joined


def _frame(picture: Array) -> Array:
    return cv2.copyMakeBorder(picture, *(_MARGIN,) * 4, cv2.BORDER_CONSTANT, value=_PAPER)


def _blank(height: int, width: int) -> Array:
    return np.full((height, width, 3), _PAPER, np.uint8)
