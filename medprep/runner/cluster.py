"""A Dask cluster as joblib's backend. Each of its threads relays batches to a worker process."""

import asyncio
import logging
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakSet

from joblib import delayed

from medprep.errors import UsageError, import_extra
from medprep.runner.batch import BatchAnswer, BatchOrder
from medprep.runner.engines import relay_batch
from medprep.runner.feeder import Blame, Engine, ExecutorBackend, WorkersDiedError
from medprep.runner.job import Loss
from medprep.runner.workers import Workers
from medprep.version import __version__

log = logging.getLogger(__name__)

_WAIT_SECONDS = 10  # for the scheduler to answer, and for a first worker
_RECOUNT_SECONDS = 5
_KILLS_WORKERS = Loss("crashed", "it took several Dask workers down")


class Cluster(Workers):
    """`Workers` on the Dask scheduler at `address`.

    `check` runs on each Dask worker before any work, and returns what is wrong there, if anything.
    """

    def __init__(self, address: str, timeout: float | None, check: Callable[[], str]) -> None:
        super().__init__(timeout=timeout)
        dask = import_extra("distributed", "dask", "--scheduler")
        # Dask logs a traceback for each thing that it can no longer do once the scheduler is lost.
        dask_log = logging.getLogger("distributed")
        if not log.isEnabledFor(logging.DEBUG):
            for logger in (dask_log, dask_log.getChild("client")):
                self._to_close.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        try:
            self._client = dask.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            self._to_close.close()
            raise UsageError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, and that "
                "`dask scheduler` runs there."
            ) from error
        self._to_close.callback(self._client.close)
        self._dask_engine = _DaskEngine(self._client, check)

    def _engine(self) -> Engine:
        return self._dask_engine


class _DaskExecutor(Executor):
    """Dask's own executor never answers if the scheduler is lost while a result is fetched."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._tasks: WeakSet[Any] = WeakSet()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self._tasks.add(task := self._client.submit(fn, *args, pure=False, **kwargs))

        async def fetch() -> Any:
            return await task

        return asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)

    def cancel(self) -> None:
        self._client.cancel(list(self._tasks))


class _DaskEngine(Engine):
    def __init__(self, client: Any, check: Callable[[], str], alone: bool = False) -> None:
        self._client, self._check, self._alone = client, check, alone
        self._inspected = alone

    @property
    def slots(self) -> int:
        return 1 if self._alone else super().slots

    @contextmanager
    def running(self, order: BatchOrder) -> Iterator[ExecutorBackend]:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        self._unanswered: list[int] = []
        executor = _DaskExecutor(self._client)
        try:
            if not self._inspected:
                self._inspect_workers()
            self.size = 1 if self._alone else self._count_threads()
            yield ExecutorBackend(executor)
        except KilledWorker:  # Dask has tried the batch on other workers already
            blamed = dict.fromkeys(self._unanswered, Blame(_KILLS_WORKERS))
            raise WorkersDiedError(_KILLS_WORKERS.message, blamed) from None
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or not self._is_connected():
                raise UsageError("Lost the Dask scheduler. Run again to go on.") from error
            raise
        finally:
            with suppress(Exception):  # the scheduler may be the very thing that failed
                executor.cancel()

    def task(self, order: BatchOrder, slot: int, items: list[Any]) -> Any:
        self._unanswered.append(slot)
        return delayed(_run_batch)(__version__, self._packed_check, order, slot, items)

    def answered(self, answer: BatchAnswer) -> None:
        self._unanswered.remove(answer.slot)

    def has_grown(self) -> bool:
        if self._alone or time.monotonic() < self._counted_at + _RECOUNT_SECONDS:
            return False
        return self._count_threads() > self.size

    def for_suspects(self) -> Engine:
        return _DaskEngine(self._client, self._check, alone=True)

    @cached_property
    def _packed_check(self) -> bytes:
        return pickle.dumps(self._check)

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")

    def _count_threads(self) -> int:
        self._counted_at = time.monotonic()
        return max(1, sum(self._client.nthreads().values()))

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
        self._inspected = True


def _run_batch(
    version: str, check: bytes, order: BatchOrder, slot: int, items: list[Any]
) -> BatchAnswer:
    """Runs in a Dask worker, which may have joined after the others were inspected."""
    trouble = _other_version(__version__) if version != __version__ else _inspect(order.id, check)
    if trouble:
        raise UsageError(f"A Dask worker {trouble}")
    return relay_batch(order, slot, items)


@lru_cache(maxsize=8)
def _inspect(order_id: str, check: bytes) -> str:
    return str(pickle.loads(check)())


def _other_version(version: str) -> str:
    return f"has medprep {version}, and this run another. Install the same version everywhere."
