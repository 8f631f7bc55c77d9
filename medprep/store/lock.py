"""Keeps two runs of one command out of one output. The system frees a dead run's lock."""

import errno
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from medprep.errors import UsageError
from medprep.store.destination import STATE, Destination, digest
from medprep.store.disk import explain

log = logging.getLogger(__name__)


@contextmanager
def lock(destination: Destination, command: str, shared: bool = False) -> Iterator[None]:
    """Hold the command's lock. Shards hold it `shared`, which keeps out only an unsharded run."""
    path = destination.locate(f"{STATE}/{command}.lock")
    if not destination.disk.is_local:  # object stores have no locks: guard this machine at least
        path = os.path.join(tempfile.gettempdir(), f"medprep-{digest(path.encode())}.lock")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise explain(error, destination.locate(STATE)) from error
    try:
        try:
            _acquire(descriptor, shared)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise UsageError(
                    f"Another medprep run is writing to {destination.locate('') or '.'}. "
                    "Wait for it to end, or choose another --out."
                ) from None
            log.warning("This file system has no locks: start no second run on this output.")
        yield
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, shared: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        if not shared:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
