"""Keep the libraries' threads from fighting over the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def torch_threads_only() -> Iterator[None]:
    """NumPy, SciPy and torch each have threads, which spin between tasks and starve the others."""
    with _others().limit(limits=1):
        yield


@cache
def _others() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")
