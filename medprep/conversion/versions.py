"""The versions of medprep and its codecs that made an output. Each source's record names a set."""

from contextlib import suppress
from functools import cache

from msgspec import json

from medprep.converted.journal import VERSIONS
from medprep.store.destination import digest
from medprep.store.journal import Journal
from medprep.version import __version__

_LIBRARIES = (
    *("numpy", "imagecodecs", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "h5py", "nibabel"),
    *("opencv-python-headless", "opencv-python"),
)


def note_versions(journal: Journal) -> str:
    """Enter the installed versions in a conversion's journal, and return their digest."""
    entry = _installed()
    name = digest(entry)[:8]
    if VERSIONS + name not in journal.entries:
        journal.put(VERSIONS + name, entry)
    return name


@cache
def _installed() -> bytes:
    from importlib import metadata  # slow to load, for a run with nothing to do

    versions = {"medprep": __version__}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return json.encode(versions)
