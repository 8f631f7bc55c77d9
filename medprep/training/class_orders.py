"""The argument `classes`: the order in which a label's classes are numbered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from medprep.errors import UsageError, suggest
from medprep.splitting import Label, name_fits

ClassOrders = Mapping[str, Sequence[object]]
"""For a column's name or glob, its classes in order."""


def check_orders(orders: ClassOrders, names: Sequence[str]) -> None:
    """Raise if an order of classes is for none of these columns, and so would pass unnoticed."""
    for key in orders:
        if not any(name_fits(name, key) for name in names):
            raise UsageError(f"classes: '{key}' is not among the labels. {suggest(key, names)}")


def in_order(label: Label, order: Sequence[object]) -> Label:
    """Return a label whose values are its classes' places in `order`."""
    label = label.as_categories()
    numbers = np.array([*_places_in(order, label.classes, label.name), np.nan], np.float32)
    values = numbers[np.nan_to_num(label.values, nan=-1).astype(np.intp)]
    return replace(label, values=values, classes=tuple(map(str, order)))


def list_in_order(column: str, labels: list[Label], order: Sequence[object]) -> Iterator[Label]:
    """Yield a 0/1 label for each name of `order`, given those of a column of `A|B` lists."""
    lead = f"{column.strip()}="
    names = [label.name.removeprefix(lead) for label in labels]
    found = dict(zip(_places_in(order, names, column), labels, strict=True))
    absent = replace(labels[0], values=np.zeros_like(labels[0].values))
    for place, name in enumerate(order):
        yield replace(found.get(place, absent), name=f"{lead}{name}")


def _places_in(order: Sequence[object], classes: Sequence[str], name: str) -> list[int]:
    places = {str(text).strip().casefold(): place for place, text in enumerate(order)}
    if isinstance(order, str) or len(places) < len(order):
        raise UsageError(f"classes: give '{name}' a list that names each class once.")
    for text in classes:
        if text.casefold() not in places:
            raise UsageError(f"classes: '{name}' also has the class '{text}'. Add it to the list.")
    return [places[text.casefold()] for text in classes]
