"""`--class`: which structures become which class."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from medprep.errors import UsageError
from medprep.labels.annotation import Annotation, clean_name
from medprep.lists import as_list, natural_order
from medprep.privacy.pseudonyms import Pseudonyms

log = logging.getLogger(__name__)

_MOST_LISTED = 20


class Classes:
    """Gives each structure its classes, and remembers which there were."""

    def __init__(self, rules: str | Sequence[str], pseudonyms: Pseudonyms | None = None) -> None:
        """`rules` are `NAME=PATTERN`. Without any, `pseudonyms` hide the structures' names."""
        self._pseudonyms = pseudonyms
        self._patterns: dict[str, list[str]] = {}
        for rule in as_list(rules):
            name, has_pattern, pattern = map(clean_name, rule.partition("="))
            if not name or (has_pattern and not pattern):
                raise UsageError(f"--class {rule}: give NAME=PATTERN, such as 'tumour=GTV.*'.")
            self._patterns.setdefault(name, []).append(pattern or name)
        self.given = list(self._patterns)
        """The names in `--class`, in order."""
        self._found: dict[tuple[str, str, int | None], list[str]] = {}

    def of(self, annotation: Annotation) -> list[str]:
        """Return the classes that a structure is part of: none if it is left out."""
        key = annotation.class_name, annotation.other_name, annotation.value
        if key not in self._found:
            self._found[key] = self.named(*key)
        return self._found[key]

    def named(self, name: str, other_name: str = "", value: int | None = None) -> list[str]:
        """Return the classes of a structure with this name, without remembering it."""
        if not self._patterns:
            is_number = name.lstrip("-#").isdigit() and (name == str(value) or len(name) < 4)
            return [self._pseudonyms.id(name) if self._pseudonyms and not is_number else name]
        names, number = (name, other_name or name), None if value is None else str(value)
        return [
            given
            for given, patterns in self._patterns.items()
            if any(p == number or any(_fits(p, n) for n in names) for p in patterns)
        ]

    @property
    def by_value(self) -> set[str]:
        """The classes that `--class` gave a value."""
        return {name for name, own in self._patterns.items() if any(map(str.isdecimal, own))}

    @property
    def left_out(self) -> list[str]:
        """The names of the structures that no `--class` took."""
        names = {name for (name, _, _), classes in self._found.items() if not classes}
        return sorted(names, key=natural_order)

    def in_order(self) -> list[str]:
        """Return all classes, and say what was left out. Raises UsageError if everything was."""
        used = {name for classes in self._found.values() for name in classes}
        if not self.given:
            if self._pseudonyms and any(k[0] not in found for k, found in self._found.items()):
                log.warning("Structures' names may identify, so they were replaced. Give --class.")
            return sorted(used, key=natural_order)
        listed = "--list shows them" if self._pseudonyms else _listing(self.left_out)
        if self.left_out and not used:
            raise UsageError(
                "No structure's whole name fits --class. A pattern is a regular expression, such "
                f"as 'GTV.*'. The structures are: {listed}."
            )
        if self.left_out:
            log.info("Left out, since no --class took them (%s): %s.", len(self.left_out), listed)
        if unused := [name for name in self.given if name not in used]:
            log.warning("No structure fits --class %s.", _listing(unused))
        return self.given


def _fits(pattern: str, name: str) -> bool:
    """Return whether a name fits a regular expression, or equals it, as `PTV+5` may."""
    with suppress(re.error):
        if re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL):
            return True
    return pattern.casefold() == name.casefold()


def _listing(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:_MOST_LISTED]) + (", ..." if quoted[_MOST_LISTED:] else "")
