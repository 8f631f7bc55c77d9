"""Which sources a run leaves out: `--exclude`, `--where` and `--skip`."""

import fnmatch
import logging
import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from medprep.conversion.opening import ImageFile, meets
from medprep.conversion.request import Request
from medprep.dicom.allowed import TECHNICAL
from medprep.dicom.dictionary import keyword_of, parse_tag
from medprep.errors import UsageError
from medprep.recipe import Recipe
from medprep.records import Image
from medprep.sources.tree import Source, printable
from medprep.store.cells import cell_text
from medprep.store.destination import Location

log = logging.getLogger(__name__)

BY_LIST = "it is in the --exclude list"


class Exclusions:
    """The lines of an `--exclude` file. Each may be a path, a folder, a glob, an id or a UID."""

    def __init__(self, file: Location | None, src: Location) -> None:
        root = Path(src).as_posix().rstrip("/") + "/"
        lines = (cell_text(line.strip()) for line in _read(file).splitlines()) if file else ()
        paths = (line.replace("\\", "/").removeprefix("./").removeprefix(root) for line in lines)
        self.lines = frozenset(filter(None, (path.rstrip("/") for path in paths)))
        globs = [line for line in self.lines if re.search(r"[*?\[]", line)]
        self._globs = [(line, re.compile(fnmatch.translate(line))) for line in globs]
        self.used: set[str] = set()

    def name(self, source: Source) -> bool:
        """Whether a line names this source by its path under SRC, or a folder above it."""
        if not self.lines:
            return False
        spellings = set()
        for path in {source.name, printable(source.path)}:
            while path:
                spellings.add(path)
                path = path.rpartition("/")[0]
        hits = self.lines & spellings
        hits |= {line for line, glob in self._globs if any(map(glob.match, spellings))}
        self.used |= hits
        return bool(hits)

    def warn_of_unused(self, request: Request, images: Iterable[Image]) -> None:
        seen = {one for image in images for one in ids_of(image)}
        forms = (request.pseudonyms.id, request.pseudonyms.uid) if request.pseudonyms else ()
        unused = [
            line
            for line in sorted(self.lines - self.used - seen)
            if not any(form(line) in seen for form in forms)
        ]
        if unused:
            example = "" if request.pseudonyms else f", such as {unused[0]}"  # it may be an id
            log.warning("%d of the lines of --exclude match nothing%s", len(unused), example)


def ids_of(image: Image) -> tuple[str, ...]:
    """Return the identifiers by which a line of `--exclude` can name an image."""
    return image.patient, image.study, image.series, image.instance


def check_keywords(recipe: Recipe) -> None:
    """Refuse a mistyped attribute before any work."""
    for condition in recipe.conditions:
        parse_tag(condition.keyword, "--where")
    for condition in chain.from_iterable(recipe.when_conditions):
        keyword = keyword_of(parse_tag(condition.keyword, "[[when]] where"))
        if recipe.privacy == "pseudonymise" and keyword not in TECHNICAL:
            raise UsageError(
                f"[[when]] tests {keyword}, which could identify a patient, and the recipe is "
                "saved with the output. Under --privacy pseudonymise, test a technical attribute "
                "such as Modality."
            )
    for typed in recipe.keep_tag:
        parse_tag(typed, "--keep-tag")


def why_left_out(request: Request, file: ImageFile, *images: Image) -> str:
    """Return why a file is left out, or "". `images` describe it with each form of its ids."""
    recipe = request.recipe
    if request.excluded_ids and any(request.excluded_ids.intersection(ids_of(i)) for i in images):
        return BY_LIST
    if why := why_unselected(recipe, file):
        return why
    if "burned-in" in file.notes and request.pseudonyms and not recipe.allow_burned_in:
        return "it is marked as having burned-in text; --allow-burned-in converts it"
    return ""


def why_unselected(recipe: Recipe, file: ImageFile) -> str:
    """Return why `--skip` or `--where` leaves out a file that has been described, or ""."""
    for kind in recipe.skip:
        if kind in file.notes:
            return f"left out by --skip {kind}"
    for condition in recipe.conditions:
        if not meets(file, condition):
            return f"its {condition.keyword} does not meet --where"
    return ""


def _read(file: Location) -> str:
    try:
        data = Path(file).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read --exclude {file}: {error.strerror}.") from error
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        raise UsageError(f"--exclude {os.fspath(file)} is not text: save it as UTF-8.") from None
