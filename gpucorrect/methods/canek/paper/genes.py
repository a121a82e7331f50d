"""The correction of every gene, from the pairs that were found in the embedding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.matrix.source import between, even_spans

USES_WORTH_SHARING = 8
STREAMED_CHUNKS, MOST_STREAMED_PASSES = 3, 4

Parts = Iterator[tuple[slice, Dense]]
"""Ranges of genes, each with its sums, which the next may overwrite."""


@dataclass(frozen=True)
class Step:
    """What a merge leaves for the genes."""

    pairs: sp.csr_matrix
    """Pairs x cells: multiplying by it gives each pair's difference."""
    offsets: Indices
    """Where each cluster's pairs start."""
    cells: Indices
    """The columns of `pairs`, ascending."""
    in_reference: NDArray[np.bool_]
    """For each of those cells."""
    first: int
    """The place of its first cluster among those of all merges."""

    @classmethod
    def of(cls, pairs: sp.csr_matrix, offsets: Indices, rows: Indices, reference: Indices, first: int) -> Self:
        """The columns of `pairs` are `rows` and then `reference`. Only those in some pair are kept."""
        cells, columns = np.unique(np.append(rows, reference)[pairs.indices], return_inverse=True)
        pairs = sp.csr_matrix((pairs.data, columns, pairs.indptr), (pairs.shape[0], len(cells))).sorted_indices()
        return cls(pairs, offsets, cells, np.isin(cells, reference, assume_unique=True), first)

    @cached_property
    def shared(self) -> Indices:
        """The columns that so many pairs share that their corrected expression is worth forming first."""
        columns = np.flatnonzero(self.in_reference)
        return columns if self.pairs.nnz - len(self.cells) >= USES_WORTH_SHARING * len(columns) else columns[:0]

    @property
    def n_sums(self) -> int:
        return self.pairs.shape[0] + len(self.shared)

    def terms(self) -> sp.csr_matrix:
        """What is summed from the cells: each pair without the shared cells, and then each shared cell."""
        pairs, shared = self.pairs, self.shared
        if not len(shared):
            return pairs
        own = ~self.in_reference[pairs.indices]
        starts = np.append(0, own.cumsum())[pairs.indptr]
        values, columns = (
            np.append(pairs.data[own], np.ones(len(shared), np.float32)),
            np.append(pairs.indices[own], shared),
        )
        starts = np.append(starts, starts[-1] + 1 + np.arange(len(shared)))
        return csr(values, columns.astype(np.int32), starts, (self.n_sums, len(self.cells)))


def fill_vectors(matrix: Matrix, steps: list[Step], weights: sp.csr_matrix, vectors: Dense) -> None:
    """Fill in the steps' rows of `vectors`, in order: a reference cell counts as corrected by the steps before."""
    backend = matrix.backend
    for step, terms, parts in _summed_terms(matrix, steps):
        own = vectors[step.first : step.first + len(step.offsets) - 1]
        earlier, n_pairs = terms @ weights[step.cells][:, : step.first], step.pairs.shape[0]
        for genes, sums in parts:
            if earlier.nnz:
                _add_product(backend, earlier, vectors[: earlier.shape[1], genes], sums)
            if len(step.shared):
                sums = backend.grouped_sums(backend.asarray(step.pairs[:, step.shared]), sums[n_pairs:], sums[:n_pairs])
            own[:, genes] = backend.batched_median(sums, step.offsets)


def _add_product(backend: Backend, weights: sp.csr_matrix, vectors: Dense, sums: Dense) -> None:
    if not vectors.flags.c_contiguous:  # a range of genes is copied, so only the rows that are needed
        used = np.flatnonzero(np.bincount(weights.indices))
        weights, vectors = weights[:, used], backend.xp.ascontiguousarray(vectors[backend.asarray(used)])
    backend.grouped_sums(backend.asarray(weights), vectors, out=sums)


def _summed_terms(matrix: Matrix, steps: list[Step]) -> Iterator[tuple[Step, sp.csr_matrix, Parts]]:
    """Each step with its terms and their sums. Small steps share a pass, and a large one is split by genes."""
    n_genes, ends = matrix.shape[1], np.cumsum([0] + [step.n_sums for step in steps])
    most_values = _values_per_pass(matrix, np.diff(ends) * n_genes)
    room = matrix.backend.xp.empty(int(min(most_values, ends[-1] * n_genes)), np.float32)  # fresh memory is slow

    def summed(matrix: Matrix, terms: sp.csr_matrix) -> Dense:
        size = terms.shape[0] * matrix.shape[1]
        return matrix.grouped_sums(terms, room[:size].reshape(-1, matrix.shape[1]) if size <= len(room) else None)

    def by_genes(terms: sp.csr_matrix) -> Parts:
        for genes in even_spans(n_genes, most_values // terms.shape[0]):
            yield genes, summed(matrix.with_genes(np.arange(genes.start, genes.stop)), terms)

    first = 0
    while first < len(steps):
        last = max(int(np.searchsorted(ends, ends[first] + most_values // n_genes, side="right")) - 1, first + 1)
        terms = [step.terms() for step in steps[first:last]]
        over_rows = [
            _over_rows(own, step.cells, matrix.shape[0]) for own, step in zip(terms, steps[first:last], strict=True)
        ]
        if steps[first].n_sums * n_genes > most_values:
            yield steps[first], terms[0], by_genes(over_rows[0])
        else:
            sums = summed(matrix, sp.vstack(over_rows, format="csr"))
            for step, own, rows in zip(
                steps[first:last], terms, between(ends[first : last + 1] - ends[first]), strict=True
            ):
                yield step, own, iter([(slice(0, n_genes), sums[rows])])
        first = last


def _values_per_pass(matrix: Matrix, sizes: Indices) -> int:
    """`sizes` are the numbers of values that the steps sum."""
    chunk = matrix.backend.chunk_bytes() // 4
    if matrix.source.in_memory:
        return int(min(chunk, max(chunk // 16, sizes.max())))
    # A pass over a file costs more than memory does.
    share = int(np.clip(STREAMED_CHUNKS * chunk, sizes.sum() // MOST_STREAMED_PASSES, sizes.sum()))
    return max(chunk, share + int(min(sizes.max(), share)))


def _over_rows(terms: sp.csr_matrix, cells: Indices, n_rows: int) -> sp.csr_matrix:
    return csr(terms.data, cells.astype(np.int32)[terms.indices], terms.indptr, (terms.shape[0], n_rows))
