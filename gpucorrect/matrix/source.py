"""What a pass needs from the place where a matrix is stored."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpucorrect.backends.protocol import Backend, Block

Job: TypeAlias = tuple[slice, Callable[[Backend, Block], Any]]
"""One of the source's spans, and what to do with its rows."""


class Source(Protocol):
    shape: tuple[int, int]
    spans: list[slice]
    """Consecutive ranges of rows, each small enough to hold as a dense block."""
    in_process: bool
    """Whether jobs run in this process, so that they can write to its arrays."""

    def run(self, jobs: Iterable[Job]) -> Iterator[Any]:
        """The jobs' results, in order."""

    def delay(self, job: Job) -> Any:
        """The job as a Dask `Delayed`."""


def as_block(backend: Backend, rows: Any, canonical: bool) -> Block:
    """Rows as stored, turned into a float32 block on the backend's device."""
    block = backend.asarray(rows if hasattr(rows, "nnz") else rows.astype(np.float32, copy=False))
    if not canonical:  # repeated entries must be added up before a logarithm, and the order of a sum sets its bits
        block = block.copy()
        block.sum_duplicates()
    return block


def even_spans(n_rows: int, rows_per_span: int) -> list[slice]:
    step = max(rows_per_span, 1)
    return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]
