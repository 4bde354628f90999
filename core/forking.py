"""Do independent jobs in copies of this process. Small operations gain nothing from threads."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import current_process, get_context, parent_process
from typing import Any, TypeVar

import psutil
import torch
from threadpoolctl import threadpool_limits

from .progress import Progress

T = TypeVar("T")

_jobs: list[Callable[[], Any]] = []


def forked(jobs: Sequence[Callable[[], T]], allowed: bool = True, here: int = 0) -> Iterator[T]:
    """Their results, in order. A job must not count on changing anything in memory.

    The first `here` run in this process, and prepare what the others share. One that fails in a
    copy runs again here, where its error can be shown.
    """
    yield from (job() for job in jobs[:here])
    jobs = jobs[here:]
    count = min(len(jobs), room()) if allowed and _can_fork() else 1
    if count < 2:
        yield from (job() for job in jobs)
        return
    shared = jobs, torch.get_num_threads() // count
    pool = ProcessPoolExecutor(count, get_context("fork"), _begin, shared)
    try:
        # OpenMP hangs in the copy of a thread that has used it, so a new thread does the forking.
        with ThreadPoolExecutor(1) as new:
            futures = new.submit(_submit, pool, len(jobs)).result()
        for job in jobs:
            future = futures.pop(0)
            yield job() if future.exception() else pickle.loads(future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def room(carried: int = 0) -> int:
    """How many more processes like this one fit, if each needs `carried` further bytes."""
    each = 2 * psutil.Process().memory_info().rss + carried
    return min(torch.get_num_threads(), psutil.virtual_memory().available // each)


def _can_fork() -> bool:
    """A copy cannot use an accelerator, nor a lock that another thread was holding."""
    alone = threading.active_count() == 1 and not torch.distributed.is_initialized()
    free = not (current_process().daemon or torch.accelerator.is_available())
    return sys.platform == "linux" and alone and free


def _submit(pool: ProcessPoolExecutor, count: int) -> list[Future[bytes]]:
    return [pool.submit(_run, at) for at in range(count)]


def _begin(jobs: Sequence[Callable[[], Any]], threads: int) -> None:
    _jobs[:], Progress.bars = jobs, False
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep the locks of its run."""
    parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run(at: int) -> bytes:
    # Left to the pool, tensors would go through shared memory, which containers have little of.
    return pickle.dumps(_jobs[at]())
