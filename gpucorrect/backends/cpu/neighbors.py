"""Exact nearest neighbours: BLAS gives tiles of squared distances, and compiled code picks from them."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.simd import at_most_mask, count_bits, lowest_bit
from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel
from gpucorrect.backends.protocol import Dense, Indices

FAR = np.float32(1e30)
SPARE_CANDIDATES = 2
"""Kept beyond k until their distances are exact, since the expanded square rounds badly."""
TILE_QUERIES, TILE_REFERENCES = 128, 4096


@kernel(fastmath=FAST_SUMS)
def _extend(points: Any, origin: Any, as_reference: bool, n_rows: int) -> Any:
    """Rows such that query @ reference is their squared distance. Rows past the points are far from everything."""
    n, width = points.shape
    out = np.zeros((n_rows, width + 2), np.float32)
    scale, one_at = (np.float32(-2), width) if as_reference else (np.float32(1), width + 1)
    for i in range(n_rows):
        square = np.float32(0) if i < n else FAR
        for j in range(width if i < n else 0):
            value = points[i, j] - origin[j]
            out[i, j] = scale * value
            square += value * value
        out[i, width] = out[i, width + 1] = square
        out[i, one_at] = 1
    return out


def _operands(queries: Dense, references: Dense) -> tuple[Dense, Dense]:
    origin = references[:: 1 + len(references) // 64].mean(axis=0)
    padded = -(-len(references) // 64) * 64
    return _extend(queries, origin, False, len(queries)), _extend(references, origin, True, padded)


@kernel(inline="always")
def _count_at_most(values: Any, n: int, limit: float) -> int:
    count = 0
    for at in range(0, n, 64):
        count += count_bits(at_most_mask(values, at, limit))
    return count


@kernel(fastmath=True)
def _bound(values: Any, n: int, k: int, slack: int) -> float:
    """A limit with k to k + slack of the n values at or below it, or more where they tie. Found by bisection.

    `values` is padded with FAR to a multiple of 64.
    """
    low = high = values[0]
    for i in range(uint64(n)):
        low, high = min(low, values[i]), max(high, values[i] if values[i] < FAR / 2 else low)
    if _count_at_most(values, n, high) < k:
        return FAR / 2
    while True:
        middle = np.float32(0.5) * (low + high)
        if not low < middle < high:
            return low if _count_at_most(values, n, low) >= k else high
        count = _count_at_most(values, n, middle)
        if k <= count <= k + slack:
            return middle
        low, high = (middle, high) if count < k else (low, middle)


@kernel(fastmath=True)
def _first_bound(row: Any, k: int, lows: Any) -> float:
    """The k-th smallest of the minima of strided groups is at least the row's k-th smallest, and close to it."""
    n_groups = uint64(min(len(lows), len(row)))
    for j in range(n_groups):
        lows[j] = row[j]
    for start in range(n_groups, uint64(len(row)), n_groups):
        for j in range(min(n_groups, uint64(len(row)) - start)):
            lows[j] = min(lows[j], row[start + j])
    return _bound(lows, np.int64(n_groups), k, 3)


@kernel(inline="always")
def _collect(row: Any, limit: float, first: int, values: Any, found: Any, n: int) -> int:
    for start in range(0, len(row), 64):
        mask = at_most_mask(row, start, limit)
        while mask:
            at = uint64(start + lowest_bit(mask))
            values[uint64(n)], found[uint64(n)] = row[at], first + at
            n += 1
            mask &= mask - uint64(1)
    return n


@kernel()
def _keep_smallest(values: Any, found: Any, n: int, k: int) -> float:
    """Move the k smallest to the front, earlier ones winning ties, and return a limit that they do not exceed."""
    values[n : n + 64] = FAR
    limit = _bound(values, n, k, 0)
    ties_to_drop, kept = _count_at_most(values, n, limit) - k, uint64(0)
    for i in range(n - 1, -1 if ties_to_drop > 0 else n - 1, -1):
        if ties_to_drop and values[i] == limit:
            values[i] = FAR
            ties_to_drop -= 1
    for i in range(uint64(n)):
        value = values[i]
        values[kept], found[kept] = value, found[i]
        kept += uint64(value <= limit)
    return limit


@kernel()
def _update_nearest(squares: Any, first: int, best: Any, nearest: Any, limits: Any) -> None:
    """Fold a tile of squared distances, whose columns start at `first`, into each row's unordered nearest."""
    k = best.shape[1]
    values, found = np.empty(squares.shape[1] + k + 64, np.float32), np.empty(squares.shape[1] + k, np.int32)
    lows = np.empty(-(-3 * k // 64) * 64, np.float32)
    for i in range(len(squares)):
        n = k if first else 0
        for j in range(n):
            values[j], found[j] = best[i, j], nearest[i, j]
        limit = limits[i] if first else _first_bound(squares[i], k, lows)
        total = _collect(squares[i], limit, first, values, found, n)
        if total > n:
            limits[i] = _keep_smallest(values, found, total, k)
            for j in range(k):
                best[i, j], nearest[i, j] = values[j], found[j]


@kernel(fastmath=FAST_SUMS)
def _rank(queries: Any, references: Any, candidates: Any, own_row: int, rows: Any, distances: Any) -> None:
    """Order the candidates by exact distance, leaving out a query's own row if `own_row` is not negative."""
    squares = np.empty(candidates.shape[1], np.float32)
    for i in range(len(candidates)):
        for j in range(len(squares)):
            other, square = references[candidates[i, j]], np.float32(0)
            for d in range(len(other)):
                square += (queries[i, d] - other[d]) ** 2
            squares[j] = np.inf if own_row >= 0 and candidates[i, j] == own_row + i else square
        for j in range(len(squares)):
            place = np.int32(0)
            for m in range(len(squares)):
                place += np.int32((squares[m] < squares[j]) | ((squares[m] == squares[j]) & (m < j)))
            if place < rows.shape[1]:
                rows[i, place], distances[i, place] = candidates[i, j], np.sqrt(squares[j])


def _tile_queries(right: Dense) -> int:
    return TILE_QUERIES * max(1, 2048 // len(right))


def _nearest(left: Dense, right: Dense, k: int) -> Any:
    """For each row of `left`, the k nearest rows of `right`, in no order."""
    best, nearest = np.empty((len(left), k), np.float32), np.empty((len(left), k), np.int32)
    limits, tile = np.empty(len(left), np.float32), max(TILE_REFERENCES, -(-k // 32) * 64)
    for first in range(0, len(right), tile):
        _update_nearest(left @ right[first : first + tile].T, first, best, nearest, limits)
    return nearest


def neighbors(queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
    among_self = references is None
    queries = np.require(queries, np.float32, "CW")
    others = queries if references is None else np.require(references, np.float32, "CW")
    left, right = _operands(queries, others)
    n_candidates = min(k + among_self + SPARE_CANDIDATES, len(others))
    rows, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)

    def work(first: int, last: int) -> None:
        span = slice(first, last)
        candidates = _nearest(left[span], right, n_candidates)
        _rank(queries[span], others, candidates, first if among_self else -1, rows[span], distances[span])

    for_tiles(work, len(queries), _tile_queries(right))
    return rows, distances


def _all_nearest(queries: Dense, references: Dense, k: int) -> Any:
    left, right = _operands(queries, references)
    rows = np.empty((len(queries), k), np.int32)

    def work(first: int, last: int) -> None:
        rows[first:last] = _nearest(left[first:last], right, k)

    for_tiles(work, len(queries), _tile_queries(right))
    return rows


@kernel()
def _mutual(forward: Any, backward: Any, place: Any) -> Any:
    pairs, n = np.empty((forward.size + 1, 2), np.int32), 0
    for query in range(np.int32(len(forward))):
        for reference in forward[query]:
            row, found = backward[place[reference]], False
            for j in range(uint64(len(row))):
                found |= row[j] == np.int32(query)
            pairs[n, 0], pairs[n, 1] = query, reference
            n += found
    return pairs[:n].copy()


def mutual_pairs(queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
    """Only references that some query chose are searched in return."""
    queries, references = (np.require(points, np.float32, "CW") for points in (queries, references))
    forward = _all_nearest(queries, references, k_references)
    chosen = np.zeros(len(references), bool)
    chosen[forward] = True
    return _mutual(forward, _all_nearest(references[chosen], queries, k_queries), chosen.cumsum() - 1)
