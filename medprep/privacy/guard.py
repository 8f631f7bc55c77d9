"""Keeps original ids out of a pseudonymised output."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from medprep.errors import UsageError
from medprep.privacy.pseudonyms import Pseudonyms, is_original, is_pseudonym
from medprep.store.destination import Destination, read_origin

_MANIFEST = "manifest.csv"
_HEAD_BYTES = 8192


def is_pseudonymised(destination: Destination, name: str = "") -> bool:
    """Whether the file `name` of a destination would lie in an output of pseudonymised images.

    The output's state says so even before there is a manifest; a copy may have only the manifest.
    """
    for output in _outputs_over(destination, name):
        if is_pseudonym(read_origin(output) or "") or _lists_pseudonyms(output):
            return True
    return False


def guard_output(
    destination: Destination,
    pseudonyms: Pseudonyms | None,
    ids: Iterable[str],
    name: str = "",
    what: str = "original ids",
) -> None:
    """Refuse to write `ids` into a pseudonymised output, unless a key will replace them.

    Args:
        destination: Where the command is about to write.
        pseudonyms: The key, if the user gave one.
        ids: The ids and paths that it would write without a key.
        name: The file's name after the destination's prefix, if it writes only one.
        what: What the message calls the ids.
    """
    if pseudonyms or not is_pseudonymised(destination, name) or not any(map(is_original, ids)):
        return
    raise UsageError(
        f"{destination.locate(name)} is part of a pseudonymised output, and {what} must not enter "
        "it. Use that output's own manifest, with its key for a table of original ids, or choose "
        "another place with --out."
    )


def _lists_pseudonyms(output: Destination) -> bool:
    """Whether the first sources in an output's manifest are all pseudonyms."""
    sources = []
    with suppress(OSError, csv.Error), output.disk.open(output.path(_MANIFEST)) as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
        rows = csv.DictReader(head.rpartition("\n")[0].splitlines())
        sources = [row.get("source") or "" for row in rows]
    return bool(sources) and all(map(is_pseudonym, sources))


def _outputs_over(destination: Destination, name: str) -> Iterator[Destination]:
    """Yield each place where an output may be whose prefix the file's path starts with."""
    folder, first = destination, destination.path(name)
    above = Path(os.path.abspath(destination.disk.folder)) if destination.disk.is_local else None
    while True:
        leads = {"", *(first[: cut.end()] for cut in re.finditer("_", first))}
        yield from (Destination(folder.disk, lead) for lead in sorted(leads))
        if above is None or above == above.parent:
            return
        first, above = above.name, above.parent
        folder = Destination.of_table(above / _MANIFEST)
