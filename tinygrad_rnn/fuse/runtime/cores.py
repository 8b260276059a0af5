"""Sharing a batch between cores. Each runs the whole loop on its own sequences, and never waits."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

import numba

_LEAST_WORK = 2_000_000  # multiply-adds that repay waking a thread


@functools.cache
def available() -> int:
    """As many as Numba would use, and no more than OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most: int = numba.config.NUMBA_NUM_THREADS
    return max(1, min(most, int(limit))) if limit.isdigit() else most


def worth_using(batch: int, work: int) -> int:
    return max(1, min(available(), batch, work // _LEAST_WORK))


class _Job:
    """Whoever comes first does it: a worker, or the caller if the other cores are busy."""

    def __init__(self, function: Callable[[int, int], None], call: Any, flag: bool) -> None:
        self.work, self.lock = [(function, call, flag)], threading.Lock()

    def finish(self) -> None:
        with self.lock:
            while self.work:
                function, call, flag = self.work.pop()
                function(id(call), int(flag))


@functools.cache
def _workers(process: int, count: int) -> SimpleQueue[_Job]:
    """A forked process inherits no threads, so each process starts its own.

    A ThreadPoolExecutor takes longer to hand over a job than many loops take to run.
    """
    jobs = SimpleQueue[_Job]()

    def serve() -> None:
        while True:
            jobs.get().finish()

    for _ in range(count):
        threading.Thread(target=serve, name="tr.fuse", daemon=True).start()
    return jobs


def run(function: Callable[[int, int], None], calls: Sequence[Any], flag: bool) -> None:
    if len(calls) == 1:
        return function(id(calls[0]), int(flag))
    jobs = [_Job(function, call, flag) for call in calls]
    queue = _workers(os.getpid(), available() - 1)
    for job in jobs[:0:-1]:
        queue.put(job)
    for job in jobs:
        job.finish()
