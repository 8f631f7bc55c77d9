"""Chooses how to run batches, from the backend that `joblib.parallel_config` has made active."""

import pickle
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import joblib
from joblib.parallel import LokyBackend, get_active_backend

from medprep.runner.backlog import OneBatch
from medprep.runner.batch import BatchAnswer, BatchOrder, run_batch
from medprep.runner.feeder import Engine, Feeder
from medprep.runner.processes import Processes


def configured_engine(jobs: int | None) -> Engine:
    backend, configured = get_active_backend()
    n_jobs = jobs or configured or -1
    # Inside a task of the caller's own `Parallel`, the backend is a fallback that nobody chose.
    if type(backend) is LokyBackend or backend.nesting_level:
        return Processes(n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1))
    return _CallersBackend(backend, n_jobs)


class _CallersBackend(Engine):
    """Threads do the work themselves. Any other worker relays it to a process of medprep's."""

    def __init__(self, backend: Any, n_jobs: int) -> None:
        self._backend, self.size = backend, backend.effective_n_jobs(n_jobs)
        self._run = run_batch if getattr(backend, "uses_threads", False) else relay_batch

    def running(self, order: BatchOrder) -> AbstractContextManager[Any]:
        return nullcontext(self._backend)

    def task(self, order: BatchOrder, slot: int, items: list[Any]) -> Any:
        return joblib.delayed(self._run)(order, slot, items)


def relay_batch(order: BatchOrder, slot: int, items: list[Any]) -> BatchAnswer:
    """Run a batch in a child process, so that a crash or a hang spares the worker that asks."""
    batch, feeder = OneBatch(items), Feeder[Any, Any](pickle.loads(order.job), order)
    pairs = list(feeder.run(batch, Processes(1)))
    items, results = [item for item, _ in pairs], [result for _, result in pairs]
    return BatchAnswer(slot, results, batch.seconds, items=items, losses=feeder.losses)
