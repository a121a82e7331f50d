"""Passes over a cells x genes matrix, one block of rows at a time, wherever it is stored."""

from typing import Any

from gpucorrect.backends.protocol import Backend
from gpucorrect.matrix.memory import MemorySource
from gpucorrect.matrix.passes import Matrix
from gpucorrect.matrix.source import Source, streamed_rows
from gpucorrect.matrix.stored import StoredMatrix, is_stored
from gpucorrect.matrix.streamed import StreamedSource
from gpucorrect.resources import available_memory

__all__ = ["Matrix", "open_matrix", "worth_holding"]

LARGEST_HELD_BYTES = 2 << 30


def open_matrix(array: Any, backend: Backend, *, single_pass: bool = False) -> Matrix:
    """The one place that tells kinds of array apart."""
    if is_stored(array):
        return Matrix(_open_stored(StoredMatrix(array), backend, single_pass), backend)
    if hasattr(array, "dask"):
        from gpucorrect.matrix.chunked import open_chunked

        return Matrix(open_chunked(array, backend), backend)
    return Matrix(MemorySource(array, backend), backend)


def worth_holding(n_bytes: int) -> bool:
    """Whether to read this much from disk once and keep it, which spares the reads of later passes."""
    return n_bytes <= min(LARGEST_HELD_BYTES, available_memory() // 4)


def _open_stored(stored: StoredMatrix, backend: Backend, single_pass: bool) -> Source:
    fits = worth_holding(stored.block_bytes)
    if fits or worth_holding(4 * stored.least_band_bytes):  # several bands are in memory at once
        return StreamedSource(stored, backend, keep=fits and not single_pass)
    from gpucorrect.matrix.spill import SpilledMatrix

    spilled = SpilledMatrix(stored.to_dask(), streamed_rows(backend, stored.shape[1]), stored.block_bytes)
    return StreamedSource(spilled, backend, keep=False)
