"""Exact nearest neighbours: BLAS gives tiles of squared distances, and compiled code picks from them."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.selection import FAR, fold_nearest, is_among_smallest, padded
from gpucorrect.backends.cpu.simd import LANES, transpose_square
from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel, scratch
from gpucorrect.backends.protocol import Dense, Indices

SPARE_CANDIDATES = 2
"""Kept beyond k until their distances are exact, since the expanded square rounds badly."""
TILE_QUERIES, TILE_REFERENCES = 128, 4096
MOST_DISTANCES_HELD = 1 << 24
FEW_QUERIES = 256
FEW_REFERENCES, FEW_NEIGHBORS = 64, 2
"""Up to these, as when cells are assigned to centres, direct differences are quickest."""


@kernel(fastmath=FAST_SUMS)
def _extend(points: Any, origin: Any, as_reference: bool, n_rows: int) -> Any:
    """Rows such that query @ reference is their squared distance. Rows past the points are far from everything."""
    n, width = points.shape
    out = np.zeros((n_rows, width + 2), np.float32)
    scale, one_at = (np.float32(-2), width) if as_reference else (np.float32(1), width + 1)
    for i in range(n_rows):
        square = np.float32(0) if i < n else FAR
        for j in range(uint64(width if i < n else 0)):
            value = points[i, j] - origin[j]
            out[i, j] = scale * value
            square += value * value
        out[i, width] = out[i, width + 1] = square
        out[i, one_at] = 1
    return out


def _operands(queries: Dense, references: Dense, n_query_rows: int) -> tuple[Dense, Dense]:
    origin = references[:: 1 + len(references) // 64].mean(axis=0)
    return _extend(queries, origin, False, n_query_rows), _extend(references, origin, True, padded(len(references)))


@kernel(fastmath=FAST_SUMS)
def _direct_squares(queries: Any, by_dimension: Any) -> Any:
    squares = np.full((len(queries), -(-by_dimension.shape[1] // 64) * 64), FAR, np.float32)
    n = uint64(by_dimension.shape[1])
    for i in range(len(queries)):
        squares[i, :n] = 0
        for d in range(len(by_dimension)):
            value = queries[i, d]
            for j in range(n):
                squares[i, j] += (value - by_dimension[d, j]) ** 2
    return squares


@kernel(fastmath=FAST_SUMS)
def _rank(queries: Any, references: Any, candidates: Any, own_rows: Any) -> tuple[Any, Any]:
    """The candidates by exact distance, with a query's own row last."""
    rows, distances = np.empty_like(candidates), np.empty(candidates.shape, np.float32)
    n, width = uint64(candidates.shape[1]), uint64(queries.shape[1])
    squares = np.empty(n, np.float32)
    for i in range(len(candidates)):
        for j in range(n):
            other, square = uint64(candidates[i, j]), np.float32(0)
            for d in range(width):
                square += (queries[i, d] - references[other, d]) ** 2
            squares[j] = np.inf if candidates[i, j] == own_rows[i] else square
        for j in range(n):
            place = np.int32(0)
            for m in range(n):
                place += np.int32((squares[m] < squares[j]) | ((squares[m] == squares[j]) & (m < j)))
            rows[i, place], distances[i, place] = candidates[i, j], np.sqrt(squares[j])
    return rows, distances


@kernel(fastmath={"contract"})
def _two_nearest(queries: Any, references: Any, rows: Any, distances: Any) -> None:
    """Vectorised across 64 queries at a time, so that a handful of references wastes no lanes."""
    by_dimension, squares = np.zeros((queries.shape[1], 64), np.float32), np.empty(64, np.float32)
    first, second = np.empty(64, np.int64), np.empty(64, np.int64)
    bits = squares.view(np.int32)  # non-negative floats sort as their bits do
    for start in range(0, len(queries), 64):
        some = queries[start : start + 64]
        for i in range(uint64(len(some))):
            for d in range(uint64(some.shape[1])):
                by_dimension[d, i] = some[i, d]
        first[:] = second[:] = 1 << 62
        for j in range(len(references)):
            squares[:] = 0
            for d in range(uint64(some.shape[1])):
                value = references[j, d]
                for i in range(64):
                    squares[i] += (by_dimension[d, i] - value) ** 2
            for i in range(64):
                key = np.int64(bits[i]) << 8 | j
                first[i], second[i] = min(first[i], key), min(second[i], max(first[i], key))
        for place in range(rows.shape[1]):
            keys = second if place else first
            for i in range(len(some)):
                bits[i] = keys[i] >> 8
                rows[start + i, place], distances[start + i, place] = keys[i] & 255, np.sqrt(squares[i])


def _room(n: int, k: int) -> tuple[Dense, Any, Dense]:
    return np.empty((n, k), np.float32), np.empty((n, k), np.int32), np.empty(n, np.float32)


def neighbors(queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
    queries = np.require(queries, np.float32, ["C", "W"])
    others = queries if references is None else np.require(references, np.float32, ["C", "W"])
    if references is not None and len(others) <= FEW_REFERENCES and k <= FEW_NEIGHBORS:
        return _among_few(queries, others, k)
    own_rows = np.arange(len(queries)) if references is None else np.full(len(queries), -1)
    left, right = _operands(queries, others, len(queries))
    n_candidates = min(k + (references is None) + SPARE_CANDIDATES, len(others))
    tile = max(TILE_REFERENCES, padded(2 * n_candidates))
    rows, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)

    def rank(which: Any, candidates: Any) -> None:
        ranked = _rank(queries[which], others, candidates, own_rows[which])
        rows[which], distances[which] = ranked[0][:, :k], ranked[1][:, :k]

    def work(first: int, last: int) -> None:
        span = slice(first, last)
        _, candidates, limits = room = _room(last - first, n_candidates)
        for start in range(0, len(right), tile):
            fold_nearest(left[span] @ right[start : start + tile].T, start, *room)
        rank(span, candidates)
        # Where rounding could have hidden a nearer point, search again with direct differences.
        reach = distances[span, -1]
        rounding = 1e-6 * (2 * np.sqrt(left[span, -2]) + reach) ** 2
        unsure = first + np.flatnonzero((reach > 0) & (reach * reach + rounding >= limits))
        if len(unsure) and n_candidates < len(others):
            room = _room(len(unsure), n_candidates)
            for start in range(0, len(others), tile):
                fold_nearest(_direct_squares(queries[unsure], others[start : start + tile].T.copy()), start, *room)
            rank(unsure, room[1])

    for_tiles(work, len(queries), TILE_QUERIES * max(1, 2048 // len(right)))
    return rows, distances


def _among_few(queries: Dense, references: Dense, k: int) -> tuple[Any, Dense]:
    rows, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    for_tiles(lambda a, b: _two_nearest(queries[a:b], references, rows[a:b], distances[a:b]), len(queries), 2048)
    return rows, distances


@kernel()
def _transposed(squares: Any, first: int, last: int) -> Any:
    """Columns `first` to `last` as rows. Both sides of `squares` are multiples of 64."""
    columns = np.empty((-(-(last - first) // (2 * LANES)) * 2 * LANES, len(squares)), np.float32)
    for done in range(0, len(columns), 2 * LANES):  # a whole cache line of each row at a time
        for row in range(0, len(squares), LANES):
            transpose_square(squares, row, first + done, columns, done)
            transpose_square(squares, row, first + done + LANES, columns, done + LANES)
    return columns[: last - first]


@kernel()
def _mutual(forward: Any, backward: Any) -> Any:
    pairs, n = np.empty((forward.size + 1, 2), np.int32), 0
    for query in range(len(forward)):
        for i in range(forward.shape[1]):
            reference, found = uint64(forward[query, i]), False
            for j in range(uint64(backward.shape[1])):
                found |= backward[reference, j] == np.int32(query)
            pairs[n, 0], pairs[n, 1] = query, reference
            n += found
    return pairs[:n].copy()


@kernel()
def _mutual_by_counting(forward: Any, by_reference: Any, k: int) -> Any:
    """With few queries, checking each candidate costs less than finding every reference's nearest."""
    pairs, n = np.empty((forward.size + 1, 2), np.int32), 0
    for query in range(len(forward)):
        for reference in forward[query]:
            pairs[n, 0], pairs[n, 1] = query, reference
            n += k == len(forward) or is_among_smallest(by_reference[reference], len(forward), query, k)
    return pairs[:n].copy()


def _pairs_from_two_searches(queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
    """Only references that some query chose are searched in return."""
    nearest = neighbors(queries, references, k_references)[0]
    chosen, forward = np.unique(nearest, return_inverse=True)
    pairs = _mutual(forward.astype(np.int32), neighbors(references[chosen], queries, k_queries)[0])
    pairs[:, 1] = chosen[pairs[:, 1]]
    return pairs


def mutual_pairs(queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
    """Where all distances fit in memory, one product serves both directions."""
    if len(queries) * len(references) > MOST_DISTANCES_HELD:
        return _pairs_from_two_searches(queries, references, k_references, k_queries)
    queries, references = (np.require(points, np.float32, ["C", "W"]) for points in (queries, references))
    left, right = _operands(queries, references, padded(len(queries)))
    squares = scratch(len(left), len(right))
    squares[len(queries) :] = FAR
    forward, backward = _room(len(queries), k_references), _room(len(references), k_queries)

    def by_rows(first: int, last: int) -> None:
        tile = np.matmul(left[first:last], right.T, out=squares[first:last])
        fold_nearest(tile, 0, *(part[first:last] for part in forward))

    def by_columns(first: int, last: int) -> None:
        fold_nearest(_transposed(squares, first, last), 0, *(part[first:last] for part in backward))

    for_tiles(by_rows, len(queries), max(TILE_QUERIES, 2**18 // len(right)))
    if len(queries) <= FEW_QUERIES:
        return _mutual_by_counting(forward[1], _transposed(squares, 0, len(references)), k_queries)
    for_tiles(by_columns, len(references), TILE_QUERIES * max(1, 512 // len(left)))
    return _mutual(forward[1], backward[1])
