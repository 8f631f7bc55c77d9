"""Moved to `medprep.store.verify`."""

from medprep.store.verify import verify as verify  # noqa: PLC0414
