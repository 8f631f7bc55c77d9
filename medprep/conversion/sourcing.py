"""What `convert`, `scan` and `merge` all begin with: an output, a key, and the walk of a tree."""

import logging
import os
from collections.abc import Iterator
from itertools import chain

from medprep.conversion.request import Request
from medprep.errors import UsageError
from medprep.privacy.keys import read_or_make_key
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.sources.tree import Source
from medprep.store.destination import Destination, Location, digest

log = logging.getLogger(__name__)


def output_of(src: Location, out: Location | None, command: str = "convert") -> Destination:
    destination = Destination.for_input(src, out)
    # Runs with other prefixes share the folder, and must keep their temporary files.
    destination.disk.writer = command + digest(os.fsencode(destination.lead))[:6]
    return destination


def open_key(key_file: Location | None, output: Destination, dry_run: bool) -> Pseudonyms | None:
    if key_file is None:
        return None
    if output.lead:
        log.warning(
            "Outputs are named after the input, %s; if that identifies, use --out.", output.lead
        )
    if dry_run and not os.path.exists(key_file):
        return Pseudonyms(os.urandom(32))
    return read_or_make_key(key_file, output)


def walk(request: Request, src: Location) -> Iterator[Source]:
    """Raises at once if there is no file, so that an empty mount never prunes an output."""
    pseudonyms, disk = request.pseudonyms, request.destination.disk
    sources = request.tree.walk(pseudonyms.name if pseudonyms else None, disk.ignores_case())
    first = next(sources, None)
    if first is None:
        raise UsageError(f"There are no files in {src}. Check the path, and that it is mounted.")
    if pseudonyms is None:
        return chain([first], sources)
    # A file's time and size would tie it to its original, and often give the day of the scan.
    return (one._replace(stamp=pseudonyms.id(one.stamp)) for one in chain([first], sources))
