"""Writes and removes output files, and leaves alone any that is not as medprep wrote it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from medprep.errors import InputError
from medprep.store.destination import Destination, digest, digest_stream
from medprep.store.disk import Disk
from medprep.store.records import Output

IN_THE_WAY = "in-the-way"
_UNKNOWN = "unreadable"  # in place of a digest; equal to none
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag


def digest_of(destination: Destination, name: str) -> str | None:
    """Return the digest of the file that is there now, or None if there is none."""
    try:
        with destination.disk.open(destination.path(name)) as file:
            return digest_stream(file)[1]
    except (IsADirectoryError, NotADirectoryError, PermissionError):
        return _UNKNOWN
    except OSError:
        return None


def left_behind(
    destination: Destination, name: str, since: float, format: str = "", frame: int = 0
) -> Output | None:
    """Return a record, due to be redone, of a file that a killed writer left there.

    A file that is older than `since`, when that writer's run began, is somebody else's.
    """
    disk, path = destination.disk, destination.path(name)
    try:
        if disk.is_local and os.stat(disk.locate(path)).st_mtime < since - _CLOCK_TICK:
            return None
        with disk.open(path) as file:
            size, found = digest_stream(file)
    except OSError:
        return None
    return Output(name, format, frame, "", size, found, found=found)


class Writer:
    """Writes the files of one piece of work, usually in a worker.

    Each way to write raises `InputError("in-the-way")` if the name is taken by a file that medprep
    did not write, or that was changed since. A file that has the new bytes already is taken over.
    """

    def __init__(
        self,
        destination: Destination,
        recorded: Iterable[Output] = (),
        guarded: bool = True,
        dry_run: bool = False,
        own_since: float | None = None,
    ) -> None:
        """Without `guarded`, nothing is looked at first: for `--force`, and names known as free.

        `own_since` is the start of the run, if a worker has died on this very work.
        """
        self._own_since = own_since
        self._destination, self._guarded, self._dry_run = destination, guarded, dry_run
        self.outputs = {output.name: output for output in recorded}
        """By name: the files recorded before, as written or removed since."""
        self.written: set[str] = set()
        self.was_refused = False

    def write(
        self,
        name: str,
        data: bytes,
        key: str = "written",
        format: str = "",
        frame: int = 0,
        notes: tuple[str, ...] = (),
    ) -> None:
        """Store `data`, at the latest when its batch ends. The rest goes in its record."""
        output = Output(name, format, frame, key, len(data), digest(data), notes)
        if self._needs_writing(output) and not self._dry_run:
            self._destination.disk.write_soon(self._destination.path(name), data)
        self._note(output)

    @contextmanager
    def building(self, name: str, key: str = "written", format: str = "") -> Iterator[Path]:
        """Give a scratch file, which becomes the output when the block ends."""
        with self._scratch(name) as scratch:
            yield scratch
            with scratch.open("rb") as file:
                output = Output(name, format, 0, key, *digest_stream(file))
            if not self._needs_writing(output):
                scratch.unlink()
        self._note(output)

    def link(self, name: str, disk: Disk, path: str) -> None:
        """Make the output a hard link to a file of `disk`, or a copy where links cannot be."""
        try:
            original = disk.open(path)
        except OSError as error:
            raise InputError("unreadable", f"{path} cannot be read: {error.strerror}") from None
        with original, self.building(name) as scratch:
            scratch.unlink(missing_ok=True)
            if disk.is_local:
                with suppress(OSError):
                    os.link(os.path.realpath(disk.locate(path)), scratch)
                    return
            with scratch.open("wb") as copy:
                shutil.copyfileobj(original, copy)

    def remove(self, name: str) -> bool:
        """Remove a recorded file. Return False, and keep it on record, if it was changed since."""
        destination = self._destination
        if self._guarded and name not in self.written and not self._is_as_written(name):
            return False
        if not self._dry_run:
            destination.disk.remove(destination.path(name))
        del self.outputs[name]
        self.written.discard(name)
        return True

    def adopt(self, name: str) -> bool:
        """Put a file on record if a dead worker left it there, and return whether one did."""
        since = self._own_since
        if since is None or not (output := left_behind(self._destination, name, since)):
            return False
        self.outputs[name] = output
        return True

    def _is_as_written(self, name: str) -> bool:
        present = digest_of(self._destination, name)
        return present in (None, self.outputs[name].digest) or self.adopt(name)

    def _needs_writing(self, output: Output) -> bool:
        if not self._guarded or output.name in self.written:
            return True
        present, recorded = digest_of(self._destination, output.name), self.outputs.get(output.name)
        if present == output.digest:
            return False
        if (
            present is None
            or (recorded and recorded.may_replace(present))
            or self.adopt(output.name)
        ):
            return True
        self.was_refused = True
        fault = "was changed since medprep wrote it" if recorded else "is not medprep's"
        raise InputError(IN_THE_WAY, f"{output.name} {fault}; move it, or replace it with --force")

    def _note(self, output: Output) -> None:
        self.outputs[output.name] = output
        self.written.add(output.name)

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        if self._dry_run:
            with TemporaryDirectory(prefix="medprep-") as folder:
                yield Path(folder, "scratch")
        else:
            with self._destination.disk.building(self._destination.path(name)) as scratch:
                yield scratch
