"""A Dask cluster as the engine.

Each of the cluster's threads drives one ordinary worker process. So a crash or a hang is contained
just as it is locally, and no codec runs inside Dask's own workers.
"""

import logging
import multiprocessing
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple, Self

from medprep.errors import UsageError, import_extra
from medprep.runner.backlog import Backlog
from medprep.runner.job import Item, Job, Loss, Result, Retry
from medprep.runner.workers import Workers
from medprep.version import __version__

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.5
_WAIT_SECONDS = 10  # for the scheduler to answer, and for a first worker
_RECOUNT_SECONDS = 5


class Order(NamedTuple):
    """What each batch of one `map` takes along."""

    run: str
    version: str
    job: bytes
    timeout: float | None
    check: Callable[[], str]


class Cluster:
    def __init__(self, address: str, timeout: float | None, check: Callable[[], str]) -> None:
        """`check` runs on each worker before any work, and says what is wrong there."""
        self._dask = import_extra("distributed", "dask", "--scheduler")
        self._timeout, self._check, self._run = timeout, check, uuid.uuid4().hex
        self._threads, self._counted_at = 0, 0.0
        try:
            self._client = self._dask.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, and that "
                "`dask scheduler` runs there."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._threads and self._client.status == "running":
            with suppress(Exception):  # the cluster may be the very thing that failed
                self._client.run(_end_run, self._run, on_error="ignore")
        self._client.close()

    def map(
        self,
        job: Job[Item, Result],
        items: Iterable[Item],
        starting: Callable[[Sequence[Item]], None] | None = None,
    ) -> Iterator[tuple[Item, Result]]:
        backlog = Backlog(items, self._count_threads, _BATCH_SECONDS)
        order = Order(self._run, __version__, pickle.dumps(job), self._timeout, self._check)
        running, batches = self._dask.as_completed(loop=self._client.loop), {}

        def submit(batch: list[Item]) -> None:
            if starting:
                starting(batch)
            # As bytes, or Dask would search every field of every item for futures.
            future = self._client.submit(_run_batch, pickle.dumps((order, batch)), pure=False)
            batches[future] = batch
            running.add(future)

        while backlog or batches:
            while backlog and len(batches) < 2 * self._count_threads():
                submit(backlog.take())
            backlog.draw()
            batch = batches.pop(future := next(running))
            try:
                answers, seconds = pickle.loads(future.result())
            except self._dask.KilledWorker:  # Dask has tried it on other workers already
                if len(batch) > 1:
                    for item in batch:
                        submit([item])
                elif isinstance(outcome := job.recover(batch[0], _KILLS_WORKERS), Retry):
                    submit([outcome.item])
                else:
                    yield batch[0], outcome
            except (CancelledError, self._dask.comm.CommClosedError) as error:
                raise UsageError("Lost the Dask scheduler. Run again to go on.") from error
            else:
                backlog.learn(len(batch), seconds)
                yield from answers

    def _count_threads(self) -> int:
        if not self._threads:
            self._inspect_workers()
        if time.monotonic() > self._counted_at + _RECOUNT_SECONDS or not self._threads:
            self._threads = max(1, sum(self._client.nthreads().values()))
            self._counted_at = time.monotonic()
        return self._threads

    def _inspect_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except TimeoutError:
            log.warning("The Dask cluster has no workers yet; waiting for one.")
            self._client.wait_for_workers(1)

        def installed_version() -> str:  # nested, so that it is sent whole to a worker without us
            try:
                return str(__import__("medprep").__version__)
            except ImportError:
                return "none"

        for worker, version in self._client.run(installed_version).items():
            if version != __version__:
                raise UsageError(f"The Dask worker {worker} {_other_version(version)}")
        for worker, trouble in self._client.run(self._check).items():
            if trouble:
                raise UsageError(f"The Dask worker {worker} {trouble}")


_KILLS_WORKERS = Loss("crashed", "it took several Dask workers down")

# What follows runs in Dask's workers.
_pools: dict[tuple[str, int], tuple[Workers, dict[bytes, Job[Any, Any]]]] = {}
_ended: set[str] = set()


def _run_batch(packed: bytes) -> bytes:
    order, batch = pickle.loads(packed)
    key = order.run, threading.get_ident()
    if key not in _pools:  # a worker that joined late has not been inspected
        if (
            trouble := _other_version(__version__)
            if order.version != __version__
            else order.check()
        ):
            raise UsageError(f"A Dask worker {trouble}")
        for stale in [other for other in _pools if other[1] == key[1]]:
            _pools.pop(stale)[0].close()
        multiprocessing.current_process().daemon = False  # or it could have no child
        _pools[key] = Workers(1, order.timeout), {}
    pool, jobs = _pools[key]
    if order.job not in jobs:
        jobs[order.job] = pickle.loads(order.job)

    def stop_if_ended(_: object) -> None:
        if order.run in _ended:
            raise UsageError("The run has ended.")

    start = time.monotonic()
    try:
        answers = list(pool.map(jobs[order.job], batch, stop_if_ended, at_once=True))
    except BaseException:
        pool.close()
        raise
    return pickle.dumps((answers, time.monotonic() - start))


def _end_run(run: str) -> None:
    _ended.add(run)
    for key in [key for key in _pools if key[0] == run]:
        _pools.pop(key)[0].close()


def _other_version(version: str) -> str:
    return f"has medprep {version}, and this run another. Install the same version everywhere."
