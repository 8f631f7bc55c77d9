"""The name under which nnU-Net knows a stack. `export` gives it, and `seg` reads it back."""

import re

from medprep.store.destination import digest

_LONGEST_STEM = 60
_HASH_DIGITS = 10


def case_name(stack: str) -> str:
    """Return letters, digits, `-` and `_` that stand for a stack, and for no other.

    The hash keeps apart what the safe characters would confuse. It is always there, so that a
    name depends on the stack alone, and stays the same when other stacks are added.

    >>> case_name("patient 7/1.2.840")
    'patient-7-1-2-840_4f4d734e76'
    """
    stem = re.sub(r"[^A-Za-z0-9]+", "-", stack)[-_LONGEST_STEM:].strip("-") or "case"
    return f"{stem}_{digest(stack.encode())[:_HASH_DIGITS]}"
