"""The list that `--exclude` names."""

import fnmatch
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from medprep.conversion.jobs.filters import ids_of
from medprep.errors import UsageError
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.records import ImageHeader
from medprep.settings import Location
from medprep.sources.tree import Source, printable
from medprep.store.cells import cell_text

log = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?]|\[!?.[^\]]*\]")


class Exclusions:
    """Each line is a path under SRC, a folder, a glob, an id or a UID."""

    def __init__(self, file: Location | None = None, src: Location = "") -> None:
        root = Path(src).as_posix().rstrip("/") + "/"
        lines = (cell_text(line.strip()) for line in _read(file).splitlines()) if file else ()
        paths = (line.replace("\\", "/").removeprefix("./").removeprefix(root) for line in lines)
        self.lines = frozenset(filter(None, (path.rstrip("/") for path in paths)))
        self._used: set[str] = set()
        # By the length of their longest plain part, and then by that part.
        self._globs: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def survey(self, sources: Iterable[Source]) -> Iterable[Source]:
        """Return all of a tree's sources, having found which lines are globs.

        A line that is some file's or folder's exact path, as `scan[1].dcm` may be, is not one.
        """
        globs = set(filter(_WILDCARD.search, self.lines))
        if globs:
            sources = list(sources)
            globs.difference_update(path for source in sources for path in _paths_of(source))
        for glob in globs:
            plain = max(_WILDCARD.split(glob), key=len)
            self._globs[len(plain)][plain].append(glob)
        return sources

    def names(self, source: Source) -> bool:
        """Whether a line names a source by its path, or by a folder above it."""
        if not self.lines:
            return False
        paths = set(_paths_of(source))
        globs = self._globs_like({source.name, printable(source.path)})
        hits = paths & self.lines
        hits.update(g for g in globs if any(fnmatch.fnmatchcase(path, g) for path in paths))
        self._used |= hits
        return bool(hits)

    def warn_of_unused(self, images: Iterable[ImageHeader], pseudonyms: Pseudonyms | None) -> None:
        """Warn of the lines that named no source, and none of these images."""
        seen = {one for image in images for one in ids_of(image)}
        forms = (pseudonyms.id, pseudonyms.uid) if pseudonyms else ()
        unused = [
            line
            for line in sorted(self.lines - self._used - seen)
            if not any(form(line) in seen for form in forms)
        ]
        if unused:
            example = "" if pseudonyms else f", such as {unused[0]}"  # it may be an id
            log.warning("%d of the lines of --exclude match nothing%s", len(unused), example)

    def _globs_like(self, paths: set[str]) -> set[str]:
        """Return the few globs whose longest plain part is in one of the paths."""
        return {
            glob
            for length, globs in self._globs.items()
            for path in paths
            for start in range(len(path) - length + 1)
            for glob in globs.get(path[start : start + length], ())
        }


def _paths_of(source: Source) -> Iterator[str]:
    """Yield a source's path and its folders, as the manifest and as the user spell them."""
    for path in {source.name, printable(source.path)}:
        while path:
            yield path
            path = path.rpartition("/")[0]


def _read(file: Location) -> str:
    from medprep.tables.text import read_text

    try:
        return read_text(Path(file))
    except OSError as error:
        raise UsageError(f"Cannot read --exclude {file}: {error.strerror or error}.") from error
