"""Identifiers in a user's table, and their pseudonyms, alike for `boxes` and `folds`."""

import re
from collections.abc import Callable

from medprep.privacy.pseudonyms import Pseudonyms
from medprep.tables import column_key

UID = re.compile(r"[0-9]+(\.[0-9]+){3,}")
SHORT_NUMBER = re.compile(r"[0-9]{1,3}")  # an age or a grade, even if a file has that name
PATIENT_COLUMNS = ("PatientID", "patient", "subject_id", "subject", "participant_id", "pid", "mrn")

_PATIENT_KEYS = frozenset(map(column_key, PATIENT_COLUMNS))
# `free_fluid` is a finding, though it ends like a UID.
_IDENTIFYING_KEY = re.compile(
    r".*(patient|subject|study|series|image|case)(id|name)|.*((?<!fl)uid|path)|accession.*"
)


def is_identifying(name: str) -> bool:
    """Whether a column's name alone says that it must not be copied."""
    key = column_key(name)
    return key in _PATIENT_KEYS or bool(_IDENTIFYING_KEY.fullmatch(key))


def disguiser(name: str, pseudonyms: Pseudonyms) -> Callable[[str], str]:
    """For a column's cells: the pseudonym that `convert` gives such a value."""
    key = column_key(name)
    if key in _PATIENT_KEYS:
        return pseudonyms.id
    return lambda text: (
        pseudonyms.uid(text)
        if key.endswith("uid") or UID.fullmatch(text)
        else pseudonyms.path(text.replace("\\", "/"))
    )
