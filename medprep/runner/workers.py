"""Local worker processes. An item that kills or hangs its worker costs that item alone."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Self

from medprep.errors import MedprepError, UsageError
from medprep.runner import heartbeat
from medprep.runner.backlog import Backlog
from medprep.runner.job import Item, Job, Result, Retry
from medprep.runner.process import WorkerProcess

_BATCH_SECONDS = 0.15  # long enough to hide a round trip, short enough to lose little in a kill
_CHECK_SECONDS = 0.1
_MOST_FALSE_STARTS = 5


class Workers:
    """Up to `jobs` workers, started when there is work for them. Even one job gets a process."""

    def __init__(self, jobs: int | None = None, timeout: float | None = None) -> None:
        if jobs is not None and jobs < 1:
            raise UsageError(f"--jobs {jobs}: give 1 or more, or leave it out to use every core.")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"--timeout {timeout:g}: give a number of seconds above 0.")
        self._jobs = jobs
        self._timeout = timeout
        self._idle: list[WorkerProcess] = []
        self._busy: list[WorkerProcess] = []
        self._false_starts = 0
        self._next_check = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._busy or self._idle:
            (self._busy or self._idle).pop().close()

    @property
    def jobs(self) -> int:
        if self._jobs is None:
            from joblib import cpu_count  # knows of affinity and container quotas

            self._jobs = cpu_count()
        return self._jobs

    def map(
        self,
        job: Job[Item, Result],
        items: Iterable[Item],
        starting: Callable[[Sequence[Item]], None] | None = None,
        at_once: bool = False,
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order. `starting` hears of each batch first.

        `at_once`: the items are one batch already.
        """
        backlog = Backlog(items, lambda: self.jobs, _BATCH_SECONDS)
        suspects: list[Item] = []
        finished: list[tuple[Item, Result]] = []
        while True:
            # Counting cores imports joblib, which the first worker need not wait for.
            while (suspects or backlog) and (not self._busy or len(self._busy) < self.jobs):
                alone = bool(suspects)
                batch = [suspects.pop()] if alone else backlog.take(everything=at_once)
                if starting:
                    starting(batch)
                self._busy.append(self._idle.pop() if self._idle else WorkerProcess(self._timeout))
                self._busy[-1].send(job, batch, alone)
            yield from finished  # only now, so that no worker waits for the caller
            finished = []
            if not self._busy:
                return
            for process in self._wait(backlog):
                answer = process.receive()
                self._busy.remove(process)
                if answer:
                    results, seconds = answer
                    backlog.learn(len(results), seconds)
                    finished += zip(process.batch, results, strict=True)
                    self._idle.append(process)
                    self._false_starts = 0
                else:
                    finished += self._bury(process, job, backlog, suspects)

    def _wait(self, backlog: Backlog[Item]) -> list[WorkerProcess]:
        """The workers that have answered or died."""
        if time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            for process in self._busy:
                process.check()
                process.words[heartbeat.CORES] = (
                    1 if process.alone else self.jobs // len(self._busy)
                )
        if not backlog.drawn_all:
            backlog.draw()
        connections = [process.connection for process in self._busy]
        ready = wait(connections, _CHECK_SECONDS if backlog.drawn_all else 0)
        return [process for process in self._busy if process.connection in ready]

    def _bury(
        self,
        process: WorkerProcess,
        job: Job[Item, Result],
        backlog: Backlog[Item],
        suspects: list[Item],
    ) -> list[tuple[Item, Result]]:
        """Deal with the batch of a dead worker."""
        loss, place = process.loss(), process.words[heartbeat.ITEM]
        process.close()
        if place < 0:
            self._false_starts += 1
            if self._false_starts > _MOST_FALSE_STARTS + self.jobs:
                raise MedprepError(f"Workers die before any work: {loss.message}. Try --verbose.")
            backlog.put_back(process.batch)
            return []
        culprit = process.batch.pop(place)
        backlog.put_back(process.batch)
        # A crash may have come from outside, such as a neighbour's use of memory: try once more.
        if not process.alone and (loss.reason == "crashed" or process.words[heartbeat.THREADED]):
            suspects.append(culprit)
            return []
        outcome = job.recover(culprit, loss)
        if isinstance(outcome, Retry):
            suspects.append(outcome.item)
            return []
        return [(culprit, outcome)]
