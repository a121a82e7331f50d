"""What a pass needs from the place where a matrix is stored."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block, Indices
from gpucorrect.resources import memory_limit

Task: TypeAlias = Callable[[Backend, Block], Any]
Merge: TypeAlias = Callable[[list[Any]], Any]

LARGEST_STREAMED_BYTES = 256 << 20
"""Rows that are read or sent pass through the host, however much room a GPU has."""


class Job(NamedTuple):
    """One of the source's spans or chunks, or a part of one, and what to do with its rows."""

    span: slice
    task: Task
    rows: Indices | None = None
    """The only rows of the span that the task reads, ascending. The source may leave the others empty."""


class Source(Protocol):
    shape: tuple[int, int]
    spans: list[slice]
    """Consecutive ranges of rows, each small enough to hold as a block. Sparse ones may be too tall to fill in."""
    chunks: list[slice]
    """The same for a lazy result: the user's own chunks, if the matrix has any."""
    in_process: bool
    """Whether jobs run one by one in this process, so that they can write to its arrays."""
    on_cluster: bool
    """Whether the results of jobs are sent from other processes."""
    in_memory: bool
    """Whether a pass after the first reads nothing from elsewhere."""

    def run(self, jobs: Iterable[Job], merge: Merge | None = None) -> Iterator[Any]:
        """The jobs' results, in order. Where results travel, `merge` may first turn several into one."""

    def graph(self, name: str, jobs: Iterable[Job]) -> Any:
        """A Dask graph in which key (name, i, 0) is the result of job i."""


def is_sparse(array: Any) -> bool:
    return hasattr(array, "nnz")


def is_canonical(array: Any) -> bool:
    return not is_sparse(array) or bool(array.has_canonical_format)


def block_bytes(array: Any) -> int:
    """The size of an array in memory once it is a block."""
    return int(8 * array.nnz if is_sparse(array) else 4 * array.size)


def as_block(backend: Backend, rows: Any, canonical: bool) -> Block:
    """Rows as stored, turned into a float32 block on the backend's device."""
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, which the first pass reports
        block = backend.asarray(rows if is_sparse(rows) else rows.astype(np.float32, copy=False))
    if not canonical:  # repeated entries must be added up before a logarithm, and the order of a sum sets its bits
        block = block.copy()
        block.sum_duplicates()
    return block


def stack(backend: Backend, blocks: list[Block]) -> Block:
    """The chunks of a Dask array need not all be sparse or all be dense."""
    mixed = len({is_sparse(block) for block in blocks}) > 1
    return backend.stack([backend.dense(block) for block in blocks] if mixed else blocks)


def by_rows(array: Any) -> Any:
    return array.tocsr() if is_sparse(array) else array


def rows_of(array: Any, band: slice, span: slice) -> Any:
    """A view of the rows `span`, from a dense or CSR `array` that holds the rows `band`."""
    return get_backend(device_of(array)).row_range(array, slice(span.start - band.start, span.stop - band.start))


def streamed_bytes() -> int:
    """The dense size of a span. A pass holds a few spans at once, which a small container must have room for."""
    return min(LARGEST_STREAMED_BYTES, memory_limit() // 16)


def streamed_rows(backend: Backend, n_columns: int) -> int:
    """How many rows to read or send at a time."""
    return max(min(backend.chunk_bytes(), streamed_bytes()) // (4 * max(n_columns, 1)), 1)


def between(edges: Iterable[Any]) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]


def even_spans(n_rows: int, rows_per_span: int) -> list[slice]:
    return split([slice(0, n_rows)], rows_per_span)


def split(bands: list[slice], rows_per_span: int) -> list[slice]:
    """Bands are the ranges of rows that a source fetches whole. No span crosses two."""
    step = max(rows_per_span, 1)
    return [span for band in bands for span in between([*range(band.start, band.stop, step), band.stop])]


def band_of(bands: list[slice], span: slice) -> int:
    return bisect_right(bands, span.start, key=lambda band: band.start) - 1
