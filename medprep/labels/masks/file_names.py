"""File names for ids and classes that are safe on every system and never collide."""

import re
from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from medprep.store.destination import digest

_LONGEST = 200  # bytes
_UNSAFE = re.compile(
    r"""[\x00-\x1f\x7f/\\:*?"<>|%~] | ^[. ] | [. ]$
      | ^(?=(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)).  # devices on Windows
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NOT_PLAIN = re.compile(r"[^a-z0-9_-]")


def file_names(texts: Iterable[str]) -> dict[str, str]:
    """Return each text's file name, with `%XX` for what a name cannot hold, as in a URL.

    Texts that differ only in case or accents' form would be one file on macOS and Windows, so
    their capitals and accents are escaped too.
    """
    names = {text: _UNSAFE.sub(_escape, text) for text in texts}
    counts = Counter(map(_folded, names.values()))
    for text, name in names.items():
        if counts[_folded(name)] > 1:
            name = _NOT_PLAIN.sub(_escape, text)
        if len(encoded := name.encode()) > _LONGEST:
            name = f"{encoded[: _LONGEST - 20].decode(errors='ignore')}~{digest(encoded)}"
        names[text] = name
    return names


def is_inside(path: str) -> bool:
    """Whether a relative path stays under the folder that it is joined to."""
    return not {"", ".."} & set(re.split(r"[/\\]", path))


def _escape(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode())


def _folded(name: str) -> str:
    return normalize("NFD", name).casefold()
