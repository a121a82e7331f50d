"""Corrected expression: the input plus `weights @ vectors`, dense or lazy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block, Dense, Sparse
from gpucorrect.matrix.passes import Matrix, Task
from gpucorrect.matrix.source import Job

Check = Callable[[Backend, Block], None]


@dataclass(frozen=True)
class CorrectedMatrix:
    matrix: Matrix
    weights: Sparse
    """Cells x components, on any device."""
    vectors: Dense
    """Components x genes, on the matrix's backend."""
    home: str
    """The device where results belong."""
    check_for: Callable[[slice], Check] | None = None
    """Makes a check of a span's stored values."""

    def dense(self) -> Dense:
        home, source = get_backend(self.home), self.matrix.source
        with home.active():
            out = home.xp.empty(self.matrix.shape, np.float32)
        direct = source.in_process and self.home == self.matrix.backend.device
        jobs = (self._job(span, out[span] if direct else None) for span in source.spans)
        for span, rows in self.matrix.run(jobs, "Correcting genes"):
            if not direct:
                with home.active():
                    out[span] = rows
        return out

    def lazy(self) -> Any:
        """A Dask array, chunked by cells."""
        import dask.array as da

        source, n_genes = self.matrix.source, self.matrix.shape[1]
        meta = get_backend(self.home).xp.empty((0, 0), np.float32)
        return da.concatenate(
            [
                da.from_delayed(source.delay(self._job(span, None)), (span.stop - span.start, n_genes), meta=meta)
                for span in source.spans
            ]
        )

    def _job(self, span: slice, out: Dense | None) -> Job:
        weights = get_backend(device_of(self.weights)).row_range(self.weights, span)
        _, task = self.matrix.job(span, partial(_apply, weights, self.vectors, out, self.home))
        return span, task if self.check_for is None else partial(_check_then, self.check_for(span), task)


def _apply(weights: Sparse, vectors: Dense, out: Dense | None, home: str, backend: Backend, block: Block) -> Dense:
    rows = backend.apply(block, backend.asarray(weights), backend.asarray(vectors), out)
    return get_backend(home).asarray(rows)


def _check_then(check: Check, task: Task, backend: Backend, block: Block) -> Any:
    check(backend, block)
    return task(backend, block)
