"""Corrected expression: the input plus `weights @ vectors`, dense, streamed or lazy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block, Dense, Sparse
from gpucorrect.matrix.passes import Matrix
from gpucorrect.matrix.source import Job, Task
from gpucorrect.resources import require_memory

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

    @property
    def nbytes(self) -> int:
        return 4 * self.matrix.shape[0] * self.matrix.shape[1]

    def dense(self) -> Dense:
        home, source = get_backend(self.home), self.matrix.source
        if self.home == "cpu" and self.nbytes > home.chunk_bytes():
            purpose = "Dense expression of {:,} cells x {:,} genes".format(*self.matrix.shape)
            require_memory(self.nbytes, purpose, "Use expression='lazy', or gpucorrect.corrected with fewer genes.")
        with home.active():
            out = home.xp.empty(self.matrix.shape, np.float32)
        jobs = (self._job(span, out[span] if self._direct else None) for span in source.spans)
        for span, rows in self.matrix.run(jobs, "Correcting genes"):
            if not self._direct:
                with home.active():
                    out[span] = home.asarray(rows)
        return out

    def blocks(self) -> Iterator[Dense]:
        """Consecutive rows, a span at a time. A block may be overwritten by the next, as fresh memory is slow."""
        spans = self.matrix.source.spans
        heights = [span.stop - span.start for span in spans]
        with (home := get_backend(self.home)).active():
            room = home.xp.empty((max(heights) * self._direct, self.matrix.shape[1]), np.float32)
        jobs = (self._job(span, room[:n] if self._direct else None) for span, n in zip(spans, heights, strict=True))
        return (rows for _, rows in self.matrix.run(jobs, "Correcting genes"))

    def lazy(self) -> Any:
        """A Dask array, chunked by cells."""
        jobs = (self._job(span, None) for span in self.matrix.source.spans)
        return self.matrix.lazy(jobs, get_backend(self.home).xp.empty((0, 0), np.float32))

    @property
    def _direct(self) -> bool:
        """Whether jobs can write straight into the result."""
        return self.matrix.source.in_process and self.home == self.matrix.backend.device

    def _job(self, span: slice, out: Dense | None) -> Job:
        weights = get_backend(device_of(self.weights)).row_range(self.weights, span)
        away = None if self.home == self.matrix.backend.device else self.home
        job = self.matrix.job(span, partial(_apply, weights, self.vectors, out, away))
        return job if self.check_for is None else Job(span, partial(_check_then, self.check_for(span), job.task))


def _apply(
    weights: Sparse, vectors: Dense, out: Dense | None, home: str | None, backend: Backend, block: Block
) -> Dense:
    rows = backend.apply(block, backend.asarray(weights), backend.asarray(vectors), out)
    return rows if home is None else get_backend(home).asarray(rows)


def _check_then(check: Check, task: Task, backend: Backend, block: Block) -> Any:
    check(backend, block)
    return task(backend, block)
