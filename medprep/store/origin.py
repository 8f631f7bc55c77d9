"""Where the converted tree was, so that a table's longer paths can be checked against it."""

import os

from medprep.settings import Location
from medprep.store.destination import STATE, Destination, is_url

_ORIGIN = f"{STATE}/origin"


def origin_of(src: Location) -> str:
    """Return the folders down to SRC, joined by `/`. An archive counts as its unpacked folder."""
    path = os.fspath(src).partition("://")[2] if is_url(src) else os.path.abspath(src)
    text = os.fsencode(path).decode(errors="backslashreplace")
    return text.replace("\\", "/").strip("/").removesuffix(".zip")


def write_origin(destination: Destination, origin: str) -> None:
    """Record with the output where its tree was."""
    if origin != read_origin(destination):
        destination.disk.write(destination.path(_ORIGIN), origin.encode())


def read_origin(destination: Destination) -> str | None:
    """Return what `write_origin` recorded, or None if the output has no such record."""
    try:
        with destination.disk.open(destination.path(_ORIGIN)) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return None
