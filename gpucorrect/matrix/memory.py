"""A matrix in host or device memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block
from gpucorrect.matrix.source import (
    Job,
    Merge,
    as_block,
    band_of,
    block_bytes,
    even_spans,
    is_canonical,
    is_sparse,
    rows_of,
)

# A matrix that needs converting is converted once if it fits in this many chunks, and otherwise in every pass.
CHUNKS_WORTH_KEEPING = 2
CSC_BANDS = 8


class MemorySource:
    """Dense, CSR or CSC, of any numeric type. Float32 rows on the backend's device are never copied."""

    in_process = in_memory = True
    on_cluster = False

    def __init__(self, array: Any, backend: Backend) -> None:
        self.shape = array.shape
        rows_per_span = max(backend.chunk_bytes() // (4 * max(array.shape[1], 1)), 1)
        self.spans = self.chunks = even_spans(array.shape[0], rows_per_span)
        self._backend = backend
        self._canonical = is_canonical(array)
        if block_bytes(array) <= CHUNKS_WORTH_KEEPING * backend.chunk_bytes():
            array, self._canonical = as_block(backend, array, self._canonical), True
        self._array = array if is_sparse(array) or device_of(array) != "cpu" else np.asarray(array)
        self._by_column = getattr(array, "format", "csr") != "csr"
        is_float_here = array.dtype == np.float32 and device_of(array) == backend.device
        in_order = is_sparse(array) or self._array.flags.c_contiguous
        self._is_block = is_float_here and in_order and self._canonical and not self._by_column
        # Slicing CSC by rows scans all of it, so it is sliced only a few times a pass.
        spans_per_band = -(-len(self.spans) // CSC_BANDS) if self._by_column else 1
        self._bands = even_spans(array.shape[0], spans_per_band * rows_per_span)
        self._views: dict[tuple[int, int], Block] = {}

    def spans_to_gather(self, n_rows: int) -> list[slice]:
        """Where a span is only a view, it may be as long as a quarter of a chunk of those rows allows."""
        if not self._is_block:
            return self.spans
        n_spans = -(-4 * block_bytes(self._array) * n_rows // (self.shape[0] * self._backend.chunk_bytes()))
        return even_spans(self.shape[0], -(-self.shape[0] // max(n_spans, 1)))

    def run(self, jobs: Iterable[Job], merge: Merge | None = None) -> Iterator[Any]:
        bands = self._bands if self._by_column else [slice(0, self.shape[0])]
        for band, its_jobs in groupby(jobs, lambda job: bands[band_of(bands, job.span)]):
            rows = self._loader(band)()
            for job in its_jobs:
                yield job.task(self._backend, self._block(rows, band, job.span))
            del rows  # free this band before making the next

    def _block(self, rows: Any, band: slice, span: slice) -> Block:
        """Views are kept, as finding where sparse rows start waits for a GPU."""
        if not self._is_block:
            return as_block(self._backend, rows_of(rows, band, span), self._canonical)
        if (ends := (span.start, span.stop)) not in self._views:
            self._views[ends] = self._backend.asarray(rows_of(rows, band, span))
        return self._views[ends]

    def graph(self, name: str, jobs: Iterable[Job]) -> Any:
        from gpucorrect.matrix.graph import job_graph

        return job_graph(name, jobs, self._backend, self._bands, self._loader)

    def _loader(self, band: slice) -> partial[Any]:
        """It holds only a view of the band where it can, so that a task sent to a cluster carries no more."""
        if self._by_column:
            return partial(_slice_columns, self._array, band)
        return partial(_same, get_backend(device_of(self._array)).row_range(self._array, band))


def _slice_columns(array: Any, band: slice) -> Any:
    return array[band].tocsr()


def _same(rows: Any) -> Any:
    return rows
