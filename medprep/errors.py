"""Everything that medprep raises on purpose."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from typing import Any


class MedprepError(Exception):
    """The base of all of medprep's errors. The message gives the cause and the remedy."""


class UsageError(MedprepError, ValueError):
    """The request cannot be carried out as it was given."""


class OutputError(MedprepError):
    """The output cannot be written, so the run stops."""


class InputError(MedprepError):
    """One input cannot be used. A run records that in a row and goes on.

    The message leaves out the input's name, which the row gives under the privacy level in force.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def suggest(typed: str, names: Iterable[str]) -> str:
    """A sentence offering the name nearest to a mistyped one, or all names if none is near."""
    by_lower = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(typed.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if len(by_lower) <= 40 else ""


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f"In medprep's source folder, run: pip install '.[{extra}]'"
        ) from error
