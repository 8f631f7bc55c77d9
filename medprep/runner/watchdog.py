"""Kills a worker that hangs or eats memory, and says afterwards which item was to blame."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import active_children
from multiprocessing.process import BaseProcess
from signal import strsignal

import psutil

from medprep.errors import UsageError
from medprep.runner.feeder import Blame, WorkersDiedError
from medprep.runner.heartbeat import BEATS, CORES, ITEM, PART, PARTS_BEGUN, PID, THREADED
from medprep.runner.job import Loss

STALL_SECONDS = 300
"""Without `--timeout`, the longest that one frame may take."""

MEMORY_VARIABLE = "MEDPREP_WORKER_MEMORY_MB"
_LOOK_SECONDS = 0.1
_ENDED_BY_LOKY = (None, -9, 15)  # exit codes: once one worker has died, loky kills the others


@dataclass
class _Watched:
    words: memoryview
    progress: int = 0
    idle_seconds: float = 0.0
    verdict: tuple[str, str] | None = None  # the reason and message, if the watchdog killed it


class Watchdog(threading.Thread):
    def __init__(self, timeout: float | None, cores: int) -> None:
        super().__init__(daemon=True)
        megabytes = os.environ.get(MEMORY_VARIABLE, "8192")
        if not megabytes.isdecimal():
            raise UsageError(f"{MEMORY_VARIABLE} is '{megabytes}'; set a number of megabytes.")
        self._megabytes, self._timeout, self._cores = int(megabytes), timeout, cores
        self._batches: dict[int, _Watched] = {}
        self._children: dict[int | None, BaseProcess] = {}
        self._stopped = threading.Event()

    def watch(self, slot: int, words: memoryview) -> None:
        self._batches[slot] = _Watched(words)

    def forget(self, slot: int) -> None:
        del self._batches[slot]

    def run(self) -> None:
        self._children = {child.pid: child for child in active_children()}
        looked_at = time.monotonic()
        while not self._stopped.wait(_LOOK_SECONDS):
            # A long gap between looks means that the whole run was suspended.
            gap, looked_at = min(time.monotonic() - looked_at, 1.0), time.monotonic()
            batches = list(self._batches.values())
            for batch in batches:
                batch.words[CORES] = self._cores // len(batches)
                if pid := batch.words[PID]:
                    with suppress(psutil.Error):  # it has just died
                        self._examine(batch, psutil.Process(pid), gap)

    def stop(self) -> None:
        self._stopped.set()
        self.join()

    def explain_death(self) -> WorkersDiedError:
        """Return which batches the death of the workers is blamed on. All must have ended."""
        in_hand = {slot: batch for slot, batch in self._batches.items() if batch.words[PID]}
        codes = {pid: child.exitcode for pid, child in self._children.items()}
        first_dead = {
            slot: batch
            for slot, batch in in_hand.items()
            if batch.verdict or codes.get(batch.words[PID]) not in _ENDED_BY_LOKY
        }
        blamed = {
            slot: _blame(batch, codes.get(batch.words[PID]))
            for slot, batch in (first_dead or in_hand).items()
        }
        telling = (code for code in codes.values() if code not in _ENDED_BY_LOKY)
        return WorkersDiedError(_describe_exit(next(telling, None)), blamed)

    def _examine(self, batch: _Watched, worker: psutil.Process, gap: float) -> None:
        words = batch.words
        progress = words[PARTS_BEGUN] + (0 if self._timeout else words[BEATS])
        batch.idle_seconds = batch.idle_seconds + gap if progress == batch.progress else 0.0
        batch.progress = progress
        # Before and after its items, a batch waits for storage, which is no item's own time.
        limit = (words[ITEM] and self._timeout) or max(STALL_SECONDS, self._timeout or 0)
        memory = worker.memory_info()
        if batch.idle_seconds > limit:
            remedy = "if it is sound, raise --timeout, which convert, scan and export have"
            batch.verdict = "timeout", f"not done after {limit:g} s; {remedy}"
        elif memory.rss - getattr(memory, "shared", 0) > self._megabytes << 20:
            taken = f"its worker took over {self._megabytes} MB"
            batch.verdict = "crashed", f"{taken}; if it is sound, raise {MEMORY_VARIABLE}"
        if batch.verdict:
            worker.kill()


def _blame(batch: _Watched, exit_code: int | None) -> Blame:
    words = batch.words
    reason, message = batch.verdict or ("crashed", f"its worker died ({_describe_exit(exit_code)})")
    loss = Loss(reason, message, words[PART])
    if words[THREADED] or not words[ITEM]:
        return Blame(loss)
    return Blame(loss, words[ITEM] - 1, is_certain=reason == "timeout")


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "Killed"
    return str(strsignal(-code)) if code < 0 else f"exit code {code}"
