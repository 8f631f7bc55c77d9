"""The versions of medprep and its codecs that made an output. Each source's record names a set."""

from contextlib import suppress
from functools import cache

from msgspec import json

from medprep.conversion.state import records_in
from medprep.store.destination import Destination, digest
from medprep.store.journal import Journal
from medprep.version import __version__

_KEY = "/versions/"  # followed by their digest
_UNRECORDED = b'{"medprep": "0.1.0"}'
_LIBRARIES = (
    *("numpy", "imagecodecs", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "h5py", "nibabel"),
    *("opencv-python-headless", "opencv-python"),
)


def note_versions(journal: Journal) -> str:
    """Enter the installed versions in a conversion's journal, and return their digest."""
    entry = _installed()
    name = digest(entry)[:8]
    if _KEY + name not in journal.entries:
        journal.put(_KEY + name, entry)
    return name


def read_versions(destination: Destination) -> list[dict[str, str]]:
    """Return each set of versions that made some of an output's images, by library."""
    journal = Journal(destination, "convert")
    used = {
        record.versions for record in records_in(journal) if record.inputs_digest and record.slices
    }
    return [
        json.decode(e) for e in sorted(journal.entries.get(_KEY + n, _UNRECORDED) for n in used)
    ]


@cache
def _installed() -> bytes:
    from importlib import metadata  # slow to load, for a run with nothing to do

    versions = {"medprep": __version__}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return json.encode(versions)
