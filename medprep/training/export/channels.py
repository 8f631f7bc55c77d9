"""`--channel`: which of a study's stacks is which channel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from medprep.conditions import Condition, parse_condition
from medprep.errors import UsageError
from medprep.runner.overlap import overlapped

if TYPE_CHECKING:
    from medprep.converted import Converted
    from medprep.tables import ManifestRow

Channels = dict[str, list[Condition]]


def parse_channels(typed: Sequence[str]) -> Channels:
    """Return each channel's conditions, in order. A name that is repeated must meet them all."""
    channels: Channels = {}
    for text in typed:
        name, colon, condition = (part.strip() for part in text.partition(":"))
        if not (name and colon):
            raise UsageError(f"--channel {text}: write NAME:CONDITION, such as CT:Modality=CT.")
        channels.setdefault(name, []).append(parse_condition(condition, f"--channel {name}:"))
    return channels


def fitting_channels(
    channels: Channels, images: Converted, stacks: Sequence[ManifestRow]
) -> list[list[str]]:
    """Return the channels whose conditions each stack meets, judged by its first row."""
    keywords = {condition.keyword for each in channels.values() for condition in each}
    attributes = list(overlapped(lambda row: _attributes(images, row, keywords), stacks))
    for keyword in sorted(keywords):
        if not any(found[keyword] for found in attributes):
            raise UsageError(
                f"--channel: no stack has {keyword} in the manifest or in its header's JSON. Check "
                f"the spelling, or convert again with --headers --keep-tag {keyword}."
            )
    return [
        [name for name, each in channels.items() if all(c.holds(found[c.keyword]) for c in each)]
        for found in attributes
    ]


def _attributes(images: Converted, row: ManifestRow, keywords: set[str]) -> dict[str, list[Any]]:
    found = {keyword: [row[keyword]] if row.get(keyword) else [] for keyword in keywords}
    if not all(found.values()):
        header = images.header(row)
        if per_frame := header.get("PerFrameFunctionalGroupsSequence"):
            header["PerFrameFunctionalGroupsSequence"] = per_frame[row.frame : row.frame + 1]
        found = {key: values or list(_values(header, key)) for key, values in found.items()}
    return found


def _values(header: dict[str, Any], keyword: str) -> Iterator[Any]:
    """Yield an attribute's values: the header's own, or else those inside its sequences."""
    if (value := header.get(keyword)) is not None:
        yield from value if isinstance(value, list) else [value]
        return
    for value in header.values():
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict):
                yield from _values(item, keyword)
