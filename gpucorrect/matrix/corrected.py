"""A matrix with a correction applied to it, block by block: whole, streamed or lazy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.counts import Cell, Encoding, Tables
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices, Sparse
from gpucorrect.errors import InputError
from gpucorrect.matrix.passes import Matrix, rows_by_span
from gpucorrect.matrix.source import Job, Task, split, streamed_rows
from gpucorrect.resources import require_memory

Check = Callable[[Backend, Block], None]

DESCRIPTION = "Correcting genes"
ADVICE = "Use expression='none', and gpucorrect.corrected with fewer genes."
SPARE_VALUES = 1.5
"""Room that is reserved for a sparse result, over its estimate. What is not touched costs no memory."""


class Change(Protocol):
    def check(self, shape: tuple[int, int]) -> None:
        """Kernels trust their arguments, so this refuses any that do not fit a matrix of `shape`."""

    def task(self, span: slice, rows: Indices | None, sparse: bool, out: Dense | None) -> Task:
        """Corrects the span's block, or its `rows`. A dense result may be written to `out`."""


class Shifts(NamedTuple):
    """Adds `weights @ vectors`."""

    weights: Sparse
    """Cells x components, on any device."""
    vectors: Dense
    """Components x genes, on the matrix's backend."""

    def check(self, shape: tuple[int, int]) -> None:
        _require((self.weights.shape[0], *self.vectors.shape) == (shape[0], self.weights.shape[1], shape[1]))

    def task(self, span: slice, rows: Indices | None, sparse: bool, out: Dense | None) -> Task:
        return partial(_shift, _rows(self.weights, span, rows), self.vectors, out)


class Redraws(NamedTuple):
    """See `Backend.redraw`."""

    cells: Dense
    """On any device."""
    tables: Tables
    encoding: Encoding

    def check(self, shape: tuple[int, int]) -> None:
        ratios, sources, order, _, genes, columns = self.tables
        _require(self.cells.shape == (shape[0], len(Cell)) and len(genes) == shape[1])
        _require(sources.shape == (*order.shape, 2) and ratios.shape[1] == order.shape[1] == len(columns))
        with get_backend(device_of(self.cells)).active():
            inside = (self.cells[:, Cell.GROUP] < len(ratios)) & (self.cells[:, Cell.CLUSTER] < len(sources))
            _require(bool((inside & ((self.cells[:, Cell.GROUP] < 0) | (self.cells[:, Cell.CLUSTER] >= 0))).all()))

    def task(self, span: slice, rows: Indices | None, sparse: bool, out: Dense | None) -> Task:
        return partial(_redraw, _rows(self.cells, span, rows), list(self.tables), [*self.encoding], sparse, out)


@dataclass(frozen=True)
class CorrectedMatrix:
    matrix: Matrix
    change: Change
    home: str
    """The device where results belong."""
    n_values: int | None = None
    """About how many a sparse result stores; None makes it dense."""
    check_for: Callable[[slice], Check] | None = None
    """Makes a check of a span's stored values."""

    def __post_init__(self) -> None:
        self.change.check(self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def is_sparse(self) -> bool:
        return self.n_values is not None

    @property
    def nbytes(self) -> int:
        return 4 * self.shape[0] * self.shape[1] if self.n_values is None else 8 * self.n_values

    def whole(self, by_columns: bool = False) -> Any:
        """Dense, CSR, or on the host, CSC."""
        if self.home == "cpu" and self.nbytes > get_backend("cpu").chunk_bytes():
            require_memory(self.nbytes, "Corrected expression of {:,} cells x {:,} genes".format(*self.shape), ADVICE)
        if not self.is_sparse:
            return self._dense()
        if self.home != "cpu":
            home = get_backend(self.home)
            return home.stack([home.asarray(rows) for _, rows in self._unmoved()])
        return self._by_columns() if by_columns else self._by_rows()

    def blocks(self) -> Iterator[Block]:
        """Consecutive rows, a span at a time. A block may be overwritten by the next, as fresh memory is slow."""
        spans = self._cut(self.matrix.source.spans)
        heights = [span.stop - span.start for span in spans]
        with (home := get_backend(self.home)).active():
            room = home.xp.empty((max(heights) * self._direct, self.shape[1]), np.float32)
        jobs = (self._job(span, room[:n] if self._direct else None) for span, n in zip(spans, heights, strict=True))
        return (rows for _, rows in self.matrix.run(jobs, DESCRIPTION, spans))

    def gather(self, rows: Indices) -> Iterator[Block]:
        """The given rows, which ascend, a span at a time."""
        source = self.matrix.source
        return source.run([self._job(span, None, some) for span, some in rows_by_span(self._cut(source.spans), rows)])

    def lazy(self) -> Any:
        """A Dask array, chunked by cells."""
        jobs, home = (self._job(span, None) for span in self._cut(self.matrix.source.chunks)), get_backend(self.home)
        empty = sp.csr_matrix((0, 0), dtype=np.float32) if self.is_sparse else np.empty((0, 0), np.float32)
        return self.matrix.lazy(jobs, home.asarray(empty))

    def _cut(self, spans: list[slice]) -> list[slice]:
        """Only a Dask array has spans that may be too tall to fill in."""
        fit = self.is_sparse or self.matrix.source.in_process
        return spans if fit else split(spans, streamed_rows(self.matrix.backend, self.shape[1]))

    def _unmoved(self, out: Dense | None = None) -> Iterator[tuple[slice, Block]]:
        """The spans and their rows, which may still be on the device that made them, or be written to `out`."""
        spans, source = self._cut(self.matrix.source.spans), self.matrix.source
        there = self if source.on_cluster else replace(self, home=self.matrix.backend.device)
        return self.matrix.run((there._job(s, None if out is None else out[s]) for s in spans), DESCRIPTION, spans)

    def _dense(self) -> Dense:
        with (home := get_backend(self.home)).active():
            out = home.xp.empty(self.shape, np.float32)
        for span, rows in self._unmoved(out if self._direct else None):
            if self._direct:
                continue
            if self.home == "cpu":
                _copy_to_host(rows, out[span])
            else:
                with home.active():
                    out[span] = home.asarray(rows)
        return out

    def _by_rows(self) -> sp.csr_matrix:
        """Stacking the blocks would hold the result twice."""
        room = int(SPARE_VALUES * (self.n_values or 0))
        parts = [np.empty(room, np.float32), np.empty(room, _index_type(self.n_values or 0))]
        starts = [np.zeros(1, np.int64)]
        for _, block in self._unmoved():
            used = int(starts[-1][-1])
            for part, piece in zip(parts, (block.data, block.indices), strict=True):
                if used + block.nnz > len(part):
                    part.resize(int(1.1 * (used + block.nnz)), refcheck=False)
                _copy_to_host(piece, part[used : used + block.nnz])
            starts.append(get_backend("cpu").to_host(block.indptr)[1:].astype(np.int64) + used)
        for part in parts:
            part.resize(starts[-1][-1], refcheck=False)
        columns = parts[1].astype(_index_type(len(parts[1])), copy=False)
        return csr(parts[0], columns, np.concatenate(starts), self.shape)

    def _by_columns(self) -> sp.csc_matrix:
        """The blocks are made twice, once to be counted, so that the result is not held twice."""
        lengths = sum(np.bincount(block.indices, minlength=self.shape[1]) for block in self.blocks())
        starts = np.append(0, np.cumsum(lengths))
        values, rows = np.empty(starts[-1], np.float32), np.empty(starts[-1], _index_type(starts[-1]))
        ends, first = starts[:-1].copy(), 0
        for block in map(sp.csc_matrix, self.blocks()):
            places = np.repeat(ends - block.indptr[:-1], np.diff(block.indptr)) + np.arange(block.nnz)
            values[places], rows[places] = block.data, block.indices + first
            ends, first = ends + np.diff(block.indptr), first + block.shape[0]
        return csr(values, rows, starts, self.shape[::-1]).T

    @property
    def _direct(self) -> bool:
        """Whether jobs can write straight into a dense result."""
        return self.matrix.source.in_process and self.home == self.matrix.backend.device and not self.is_sparse

    def _job(self, span: slice, out: Dense | None, rows: Indices | None = None) -> Job:
        task = self.change.task(span, rows, self.is_sparse, out)
        if self.home != self.matrix.backend.device:
            task = partial(_then_move, task, self.home)
        job = self.matrix.job(span, task, rows)
        if self.check_for is None:
            return job
        return Job(span, partial(_check_then, self.check_for(span), job.task))


def _require(fits: bool) -> None:
    if not fits:
        raise InputError(
            "The parts of the stored correction do not fit each other or the matrix, as after joining objects that "
            "were corrected apart. Run the correction again."
        )


def _index_type(n_values: int) -> type[np.signedinteger]:
    return np.int32 if n_values < 2**31 else np.int64


def _copy_to_host(values: Dense, out: Dense) -> None:
    get_backend(device_of(values)).copy_to_host(values, out)


def _rows(array: Block, span: slice, rows: Indices | None) -> Block:
    backend = get_backend(device_of(array))
    return backend.take(backend.row_range(array, span), rows)


def _shift(weights: Sparse, vectors: Dense, out: Dense | None, backend: Backend, block: Block) -> Dense:
    return backend.apply(block, backend.asarray(weights), backend.asarray(vectors), out)


def _redraw(
    cells: Dense,
    tables: list[Any],
    encoding: list[Any],
    sparse: bool,
    out: Dense | None,
    backend: Backend,
    block: Block,
) -> Block:
    rows = backend.redraw(block, backend.asarray(cells), Tables(*map(backend.asarray, tables)), Encoding(*encoding))
    if sparse:
        return rows
    nothing = sp.csr_matrix((rows.shape[0], 1), dtype=np.float32), np.zeros((1, rows.shape[1]), np.float32)
    return _shift(*nothing, out, backend, rows)


def _then_move(task: Task, home: str, backend: Backend, block: Block) -> Block:
    return get_backend(home).asarray(task(backend, block))


def _check_then(check: Check, task: Task, backend: Backend, block: Block) -> Any:
    check(backend, block)
    return task(backend, block)
