"""Products of blocks with dense or sparse matrices."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import uint32, uint64

from gpucorrect.backends.cpu.rows import VALUES_PER_TILE, flat, rows_per_tile
from gpucorrect.backends.cpu.threads import for_tiles, kernel
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Block, Dense, Indices, Sparse

STRIP = 56
"""Floats in a running sum: as many as fit in AVX2's registers with room to work."""
USES_WORTH_A_STRIP = 6


@kernel(fastmath={"contract"})
def _project(values: Any, columns: Any, starts: Any, strip: Any, first: int, last: int, out: Any) -> None:
    """Adds to `out`. Dense and sparse rows add the same terms in the same order, so they give the same bits."""
    total = np.empty(STRIP, np.float32)
    for row in range(first, last):
        for j in range(STRIP):
            total[j] = out[row, j]
        start = uint64(starts[row])
        for at in range(start, uint64(starts[row + 1])):
            value = values[at]
            if value != 0:
                column = at - start if columns is None else uint64(columns[at])
                for j in range(STRIP):
                    total[j] += value * strip[column, j]
        for j in range(STRIP):
            out[row, j] = total[j]


def _aligned_zeros(n_rows: int) -> Dense:
    """Vector loads that straddle a cache line take twice as long."""
    memory = np.zeros(n_rows * STRIP + 16, np.float32)
    skip = -memory.ctypes.data % 64 // 4
    return memory[skip : skip + n_rows * STRIP].reshape(n_rows, STRIP)


def project(block: Block, loadings: Dense) -> Dense:
    parts, out = flat(block), np.empty((block.shape[0], loadings.shape[1]), np.float32)
    strips = {left: _aligned_zeros(len(loadings)) for left in range(0, loadings.shape[1], STRIP)}
    for left, strip in strips.items():
        strip[:, : loadings.shape[1] - left] = loadings[:, left : left + STRIP]

    def work(first: int, last: int) -> None:
        for left, strip in strips.items():
            sums = np.zeros((last - first, STRIP), np.float32)
            _project(*parts[:2], parts[2][first:], strip, 0, last - first, sums)
            out[first:last, left : left + STRIP] = sums[:, : loadings.shape[1] - left]

    for_tiles(work, block.shape[0], -(-rows_per_tile(block) // 4))
    return out


@kernel(inline="always", fastmath={"contract"})
def _add_row(values: Any, columns: Any, starts: Any, row: int, weight: float, out: Any) -> None:
    start, stop = uint64(starts[row]), uint64(starts[row + 1])
    if columns is None:
        for column in range(stop - start):
            out[column] += weight * values[start + column]
    else:
        for at in range(start, stop):
            out[uint32(columns[at])] += weight * values[at]


@kernel(fastmath={"contract"})
def _add_grouped(groups: Any, values: Any, columns: Any, starts: Any, first: int, last: int, out: Any) -> None:
    weights, members, group_starts = groups
    for group in range(first, last):
        for at in range(group_starts[group], group_starts[group + 1]):
            _add_row(values, columns, starts, members[at], weights[at], out[group])


def _add_strip(groups: Any, block: Dense, sums: Dense, left: int, right: int) -> None:
    """A few columns of all rows stay in cache, however often each row is used."""
    strip, part = _aligned_zeros(len(block)), _aligned_zeros(len(sums))
    strip[:, : right - left], part[:, : right - left] = block[:, left:right], sums[:, left:right]
    _project(*groups, strip, 0, len(part), part)
    sums[:, left:right] = part[:, : right - left]


@kernel()
def sort_by_counting(labels: Any, n_groups: int) -> tuple[Any, Any]:
    starts, members = np.zeros(n_groups + 2, np.int32), np.empty(len(labels), np.int32)
    for label in labels:
        starts[label + 2] += 1
    for group in range(n_groups):
        starts[group + 2] += starts[group + 1]
    for row, label in enumerate(labels):
        members[starts[label + 1]] = row
        starts[label + 1] += 1
    return members, starts[:-1]


def grouping(labels: Indices, n_groups: int) -> Sparse:
    members, starts = sort_by_counting(np.ascontiguousarray(labels, np.int32), n_groups)
    return csr(np.ones(len(labels), np.float32), members, starts, (n_groups, len(labels)))


def grouped_sums(groups: Sparse, block: Block, out: Dense | None = None) -> Dense:
    n = groups.shape[0]
    sums = np.zeros((n, block.shape[1]), np.float32) if out is None else out
    terms, parts = flat(groups), flat(block)
    if not sp.issparse(block) and block.shape[1] > STRIP and groups.nnz > USES_WORTH_A_STRIP * (len(block) + n):
        for_tiles(partial(_add_strip, terms, block, sums), block.shape[1], STRIP)
        return sums
    tile = max(1, rows_per_tile(block) * n // max(groups.nnz, 1))
    for_tiles(lambda first, last: _add_grouped(terms, *parts, first, last, sums), n, tile)
    return sums


@kernel(fastmath={"contract"})
def _apply(values: Any, columns: Any, starts: Any, weights: Any, vectors: Any, rows: Any, out: Any) -> None:
    shares, clusters, share_starts = weights
    for row in rows:
        target = out[row]
        target[:] = 0
        for at in range(share_starts[row], share_starts[row + 1]):
            share, vector = shares[at], vectors[clusters[at]]
            for column in range(len(target)):
                target[column] += share * vector[column]
        _add_row(values, columns, starts, row, np.float32(1), target)


def apply(block: Block, weights: Sparse, vectors: Dense, out: Dense | None = None) -> Dense:
    result = np.empty(block.shape, np.float32) if out is None else out
    parts, terms, vectors = flat(block), flat(weights), np.ascontiguousarray(vectors)
    tile = max(1, 4 * VALUES_PER_TILE // max(block.shape[1], 1))
    for_tiles(lambda first, last: _apply(*parts, terms, vectors, np.arange(first, last), result), len(result), tile)
    return result


def dense(block: Block) -> Dense:
    if not sp.issparse(block):
        return block
    return apply(block, sp.csr_matrix((block.shape[0], 1), dtype=np.float32), np.zeros((1, 1), np.float32))
