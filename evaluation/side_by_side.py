"""Train models in several processes, where that is quicker than one model on all the cores."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from loky import ProcessPoolExecutor

from ..core.forking import room
from ..core.imports import no_code_from_runs
from ..core.progress import Progress

# A new process takes about ten seconds to import its libraries.
LEAST_SECONDS = 40
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

Task = Callable[[], bool]


def side_by_side(tasks: Sequence[Task], allowed: bool, carried: int) -> None:
    """Run each task. One that is done must cost nothing when it runs again.

    The first runs here. It shows how long the others take, and returns whether they may overlap.
    Each takes `carried` bytes of data to its process.
    """
    for at, task in enumerate(tasks):
        started = time.perf_counter()
        allowed &= task()
        rest = tasks[at + 1 :]
        long = (time.perf_counter() - started) * len(rest) > LEAST_SECONDS
        if allowed and long and (count := min(_room(carried), len(rest))) > 1:
            # Whatever fails there runs here afterwards, where its error can be shown. So does an
            # odd one, on all the cores.
            with suppress(Exception):
                _in_processes(rest[: len(rest) // count * count], count)
            allowed = False


def _room(carried: int) -> int:
    return 1 if torch.cuda.is_initialized() else room(3 * carried)


def _in_processes(tasks: Sequence[Task], count: int) -> None:
    threads = dict.fromkeys(THREADS, str(torch.get_num_threads() // count))
    # With a timeout, they end even if this process is killed.
    pool = ProcessPoolExecutor(count, timeout=10, env=threads)
    try:
        for future in Progress(
            [pool.submit(_guarded, task) for task in tasks], "Training", unit=" models"
        ):
            future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _guarded(task: Task) -> None:
    with no_code_from_runs():
        task()
