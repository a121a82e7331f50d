"""Starting a kernel."""

from functools import cache
from typing import Any

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import floats, is_sparse
from gpucorrect.backends.cuda.sources import THREADS_PER_ITEM, kernel_source
from gpucorrect.backends.protocol import Block

SMALLEST_THREAD_BLOCK = 128
NULL = 0


def launch(name: str, n_items: int, *arguments: Any, index_bytes: int = 4) -> None:
    """Arguments are device arrays in C order, None for a null pointer, whole numbers (64 bits) or floats (64 bits)."""
    if n_items:
        threads = max(THREADS_PER_ITEM[name], SMALLEST_THREAD_BLOCK)
        n_blocks = -(-int(n_items) * THREADS_PER_ITEM[name] // threads)
        _kernel(name, index_bytes)((n_blocks,), (threads,), tuple(map(_as_passed, arguments)))


def launch_on(block: Block, name: str, n_items: int, *arguments: Any) -> None:
    """Launch a kernel whose parameters begin with BLOCK."""
    if is_sparse(block):
        parts = block.data, block.indices, block.indptr, block.shape[1]
        launch(name, n_items, *parts, *arguments, index_bytes=block.indices.itemsize)
    else:
        launch(name, n_items, floats(block), None, None, block.shape[1], *arguments)


def _as_passed(argument: Any) -> Any:
    if argument is None or isinstance(argument, int | np.integer):
        return np.int64(argument or NULL)
    return argument


@cache
def _kernel(name: str, index_bytes: int) -> Any:
    """CuPy compiles it at its first launch on each GPU, and keeps the result on disk."""
    return cp.RawKernel(kernel_source(name, index_bytes), name)
