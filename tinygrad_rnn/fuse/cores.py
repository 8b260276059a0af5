"""Sharing a batch between cores. Each runs the whole loop on its own sequences, and never waits."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba

_LEAST_WORK = 2_000_000  # multiply-adds that repay waking a thread


@functools.cache
def available() -> int:
    """As many as Numba would use, and no more than OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    most: int = numba.config.NUMBA_NUM_THREADS
    return max(1, min(most, int(limit))) if limit.isdigit() else most


def worth_using(most: int, batch: int, work: int) -> int:
    return max(1, min(most, batch, work // _LEAST_WORK))


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so each process has its own pool."""
    return ThreadPoolExecutor(thread_name_prefix="tr.fuse")


def run(function: Callable[[int, bool], None], calls: Sequence[Any], flag: bool) -> None:
    if len(calls) == 1:
        return function(id(calls[0]), flag)

    def work(call: Any) -> None:  # holds the call's arrays, even if the caller is interrupted
        function(id(call), flag)

    others = [_pool(os.getpid()).submit(work, call) for call in calls[1:]]
    work(calls[0])
    for other in others:
        other.result()
