"""A matrix in host or device memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block
from gpucorrect.matrix.source import Job, as_block, even_spans

# A matrix that needs converting is converted once if it fits in this many chunks, and otherwise in every pass.
CHUNKS_WORTH_KEEPING = 2
CSC_SLICES = 8


class MemorySource:
    """Dense, CSR or CSC, of any numeric type. Float32 rows on the backend's device are never copied."""

    in_process = True

    def __init__(self, array: Any, backend: Backend) -> None:
        sparse = hasattr(array, "nnz")
        self.shape = array.shape
        self.spans = even_spans(array.shape[0], backend.chunk_bytes() // (4 * max(array.shape[1], 1)))
        self._backend = backend
        self._canonical = not sparse or bool(array.has_canonical_format)
        if (8 * array.nnz if sparse else 4 * array.size) <= CHUNKS_WORTH_KEEPING * backend.chunk_bytes():
            array, self._canonical = as_block(backend, array, self._canonical), True
        self._array = array if sparse or device_of(array) != "cpu" else np.asarray(array)
        self._home = get_backend(device_of(array))

    def run(self, jobs: Iterable[Job]) -> Iterator[Any]:
        held, rows = slice(0, 0), None
        for span, task in jobs:
            if span.start < held.start or span.stop > held.stop:
                rows = None  # free the last slice before making the next
                held, rows = self._rows_from(span)
            yield task(self._backend, self._block(rows, slice(span.start - held.start, span.stop - held.start)))

    def delay(self, job: Job) -> Any:
        import dask

        return dask.delayed(partial(self._run_one, job), name=f"gpucorrect-{uuid4().hex}")()

    def _run_one(self, job: Job) -> Any:
        span, task = job
        with self._backend.active():
            rows = self._array[span].tocsr() if self._by_column() else self._home.row_range(self._array, span)
            return task(self._backend, as_block(self._backend, rows, self._canonical))

    def _by_column(self) -> bool:
        return getattr(self._array, "format", "csr") != "csr"

    def _rows_from(self, span: slice) -> tuple[slice, Any]:
        """Slicing CSC by rows scans all of it, so it is sliced only a few times a pass."""
        if not self._by_column():
            return slice(0, self.shape[0]), self._array
        held = slice(span.start, min(max(span.stop, span.start + self.shape[0] // CSC_SLICES), self.shape[0]))
        return held, self._array[held].tocsr()

    def _block(self, rows: Any, span: slice) -> Block:
        return as_block(self._backend, self._home.row_range(rows, span), self._canonical)
