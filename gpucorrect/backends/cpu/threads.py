"""Threads for compiled kernels.

Work is cut into tiles whose size does not depend on the number of threads, and BLAS runs single-threaded inside
each, so the thread count never changes a result. A plain pool, unlike Numba's own, is safe under Dask's threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

from gpucorrect.resources import usable_cores

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
FAST_SUMS = {"reassoc", "contract", "nsz"}
ALWAYS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

SCRATCH_VALUES = 1 << 22

_lock = threading.Lock()
_blas_limit = ExitStack()
_users = 0
_of_thread = threading.local()


def kernel(**options: Any) -> Callable[[Any], Any]:
    """Numba's njit, free of the GIL and cached on disk."""

    def compiled(function: Any) -> Any:
        dispatcher = numba.njit(nogil=True, **ALWAYS, **options)(function)
        with suppress(RuntimeError):  # Numba found no folder that it can write to
            dispatcher.enable_caching()
        return dispatcher

    return compiled


def step(**options: Any) -> Callable[[Any], Any]:
    """A part of kernels, and cached within them. Python must not call it: the way in is left out, to compile faster."""
    options["no_cpython_wrapper"] = True
    return numba.njit(**ALWAYS, **options)


def thread_count() -> int:
    """NUMBA_NUM_THREADS, or else OMP_NUM_THREADS, or else the cores that this process may use."""
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(name, "").isdigit():
            return max(int(os.environ[name]), 1)
    return usable_cores()


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="gpucorrect")


def for_tiles(work: Callable[[int, int], Any], n: int, tile: int) -> None:
    """Call `work(start, stop)` for each tile of range(n), on all threads."""
    starts = iter(range(0, n, tile))

    def drain() -> None:
        for start in starts:
            work(start, min(start + tile, n))

    others = min(thread_count(), -(-n // tile)) - 1
    helpers = [_pool(thread_count() - 1, os.getpid()).submit(drain) for _ in range(others)]
    try:
        drain()
    finally:
        for _ in starts:  # after an error or Ctrl-C, leave the helpers nothing to do
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_items(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    results: dict[int, Any] = {}
    for_tiles(lambda i, _: results.update({i: function(items[i])}), len(items), 1)
    return [results[i] for i in range(len(items))]


def scratch(n_rows: int, n_columns: int) -> Any:
    """A float32 array that this thread's next call may overwrite. The system is slow to hand out fresh memory."""
    if n_rows * n_columns > SCRATCH_VALUES:
        return np.empty((n_rows, n_columns), np.float32)
    if not hasattr(_of_thread, "values"):
        _of_thread.values = np.empty(SCRATCH_VALUES, np.float32)
    return _of_thread.values[: n_rows * n_columns].reshape(n_rows, n_columns)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so the last of several concurrent users lifts it."""
    global _users
    with _lock:
        if not _users:
            _blas_limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _blas_limit.close()
