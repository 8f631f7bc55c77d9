"""The parent's handle on one worker process: start it, watch it, and say how it ended."""

import logging
import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from medprep.errors import MedprepError
from medprep.runner import heartbeat
from medprep.runner.job import Job, Loss
from medprep.runner.launch import launch

STALL_SECONDS = 300
"""Without `--timeout`, the longest that one frame may take."""

MEMORY_VARIABLE = "MEDPREP_WORKER_MEMORY_MB"


class WorkerProcess:
    def __init__(self, timeout: float | None) -> None:
        self._pulse_path, self.words = heartbeat.create()
        self.words[heartbeat.ITEM] = -1
        verbose = logging.getLogger("medprep").isEnabledFor(logging.DEBUG)
        with _interrupts_held():
            self.connection, self._process = launch(self._pulse_path, verbose)
        self._timeout = timeout
        self._job: Job[Any, Any] | None = None
        self._verdict: tuple[str, str] | None = None
        self._seen, self._idle_seconds, self._looked_at = -1, 0.0, time.monotonic()
        self.batch: list[Any] = []
        self.alone = False

    def send(self, job: Job[Any, Any], batch: list[Any], alone: bool) -> None:
        """Start a batch. `alone` keeps it to one thread, so that a crash has one culprit."""
        self.batch, self.alone = batch, alone
        self.words[heartbeat.CORES] = 1
        with suppress(OSError):  # if it is dead, `receive` finds out
            self.connection.send((None if job is self._job else job, batch))
        self._job = job

    def receive(self) -> tuple[list[Any], float] | None:
        """The batch's results and the seconds they took, or None if the worker died."""
        try:
            answer: tuple[list[Any], float] | Exception = self.connection.recv()
        except (EOFError, OSError):
            return None
        if isinstance(answer, Exception):
            raise answer
        return None if self._verdict else answer

    def check(self) -> None:
        """Kill the worker if it has hung or is eating memory."""
        now = time.monotonic()
        seen = self.words[heartbeat.PARTS_BEGUN] + (
            0 if self._timeout else self.words[heartbeat.BEATS]
        )
        if seen != self._seen or self.words[heartbeat.ITEM] < 0:
            self._seen, self._idle_seconds = seen, 0.0
        else:  # a long gap between looks means that the whole run was suspended
            self._idle_seconds += min(now - self._looked_at, 1.0)
        self._looked_at = now
        limit = self._timeout or STALL_SECONDS
        if self._idle_seconds > limit:
            self._verdict = (
                "timeout",
                f"not done after {limit:g} s; if it is sound, raise --timeout",
            )
        elif _private_bytes(self._process.pid) > _memory_limit():
            taken = f"its worker took over {_memory_limit() >> 20} MB"
            self._verdict = "crashed", f"{taken}; if it is sound, raise {MEMORY_VARIABLE}"
        if self._verdict:
            self._kill()

    def loss(self) -> Loss:
        """Why the worker died."""
        self._process.join(1)
        code = self._process.exitcode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        reason, message = self._verdict or ("crashed", f"its worker died ({how})")
        return Loss(reason, message, self.words[heartbeat.PART])

    def close(self) -> None:
        self._kill()
        self._process.join()
        self.connection.close()
        with suppress(OSError):
            os.unlink(self._pulse_path)

    def _kill(self) -> None:
        if self._process.exitcode is None:
            with suppress(OSError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A child inherits this mask, so a stop during its start-up prints no traceback."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _private_bytes(pid: int) -> int:
    try:
        _, resident, shared = Path(f"/proc/{pid}/statm").read_bytes().split()[:3]
    except (OSError, ValueError):  # not Linux, or already gone
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


@cache
def _memory_limit() -> int:
    megabytes = os.environ.get(MEMORY_VARIABLE, "8192")
    if not megabytes.isdecimal():
        raise MedprepError(f"{MEMORY_VARIABLE} is '{megabytes}'; set it to a number of megabytes.")
    return int(megabytes) << 20
