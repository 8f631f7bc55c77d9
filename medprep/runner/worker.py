"""The life of a worker process."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from medprep.errors import MedprepError
from medprep.runner import heartbeat
from medprep.runner.job import Job

ENVIRONMENT = {
    # One core a worker.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # Otherwise glibc hands each image's buffers back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_PR_SET_PDEATHSIG = 1


def serve(connection: Connection, pulse_path: str, parent: int, verbose: bool) -> None:
    """Answer each batch with its results and seconds, or with the error that ends the run."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # held during start-up
    words = heartbeat.attach(pulse_path)
    _die_with(parent)
    if not verbose:  # codecs print their own complaints, which reach the user as rows instead
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    job: Job[Any, Any]
    while True:
        try:
            new_job, batch = connection.recv()
        except (EOFError, OSError):
            return
        try:
            if new_job is not None:
                job = new_job
                for module in job.imports:
                    import_module(module)
                gc.freeze()
            start = time.monotonic()
            connection.send((_run(job, batch, words), time.monotonic() - start))
        except MedprepError as error:
            connection.send(error)
        except Exception:
            connection.send(RuntimeError(f"in a worker:\n{traceback.format_exc()}"))


def _run(job: Job[Any, Any], batch: list[Any], words: memoryview) -> list[Any]:
    results = []
    job.prepare(batch)
    for place, item in enumerate(batch):
        words[heartbeat.ITEM] = place
        words[heartbeat.PART] = words[heartbeat.THREADED] = 0
        words[heartbeat.PARTS_BEGUN] += 1
        results.append(job.run(item))
    words[heartbeat.ITEM] = -1
    job.finish()
    return results


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel does it, so it works while a hung codec holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # out of memory, the kernel should pick a worker and not the run
            Path("/proc/self/oom_score_adj").write_text("1000")

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform != "win32":  # there, the closed pipe ends the worker after its batch
        threading.Thread(target=watch, daemon=True).start()
