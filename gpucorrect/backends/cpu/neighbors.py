"""Exact nearest neighbours: BLAS gives tiles of squared distances, and compiled code picks from them."""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from gpucorrect.backends.cpu.few_neighbors import segment_neighbors
from gpucorrect.backends.cpu.selection import FAR, fold_nearest, padded
from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel
from gpucorrect.backends.protocol import Dense

SPARE_CANDIDATES = 2
"""Kept beyond k until their distances are exact, since the expanded square rounds badly."""
TILE_QUERIES, TILE_REFERENCES = 128, 4096
FEW_REFERENCES, FEW_NEIGHBORS = 256, 2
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


def operands(queries: Dense, references: Dense, n_query_rows: int) -> tuple[Dense, Dense]:
    origin = references[:: 1 + len(references) // 64].mean(axis=0)
    return _extend(queries, origin, False, n_query_rows), _extend(references, origin, True, padded(len(references)))


@register_jitable
def rounding(own_square: Any, square: Any) -> Any:
    """How far the product of `operands` may be off near `square`, for a point at `own_square` from their origin."""
    reach = np.float32(2) * np.sqrt(own_square) + np.sqrt(np.abs(square))
    return np.float32(1e-6) * reach * reach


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


def empty_room(n: int, k: int) -> tuple[Dense, Any, Dense]:
    return np.empty((n, k), np.float32), np.empty((n, k), np.int32), np.empty(n, np.float32)


def neighbors(queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
    queries = np.require(queries, np.float32, ["C", "W"])
    others = queries if references is None else np.require(references, np.float32, ["C", "W"])
    if references is not None and len(others) <= FEW_REFERENCES and k <= FEW_NEIGHBORS:
        return segment_neighbors(queries, np.array([0, len(queries)]), others, np.array([0, len(others)]), k)
    own_rows = np.arange(len(queries)) if references is None else np.full(len(queries), -1)
    left, right = operands(queries, others, len(queries))
    n_candidates = min(k + (references is None) + SPARE_CANDIDATES, len(others))
    tile = max(TILE_REFERENCES, padded(2 * n_candidates))
    rows, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)

    def rank(which: Any, candidates: Any) -> None:
        ranked = _rank(queries[which], others, candidates, own_rows[which])
        rows[which], distances[which] = ranked[0][:, :k], ranked[1][:, :k]

    def work(first: int, last: int) -> None:
        span = slice(first, last)
        _, candidates, limits = room = empty_room(last - first, n_candidates)
        for start in range(0, len(right), tile):
            fold_nearest(left[span] @ right[start : start + tile].T, start, *room)
        rank(span, candidates)
        # Where rounding could have hidden a nearer point, search again with direct differences.
        reach = distances[span, -1] ** 2
        unsure = first + np.flatnonzero((reach > 0) & (reach + rounding(left[span, -2], reach) >= limits))
        if len(unsure) and n_candidates < len(others):
            room = empty_room(len(unsure), n_candidates)
            for start in range(0, len(others), tile):
                fold_nearest(_direct_squares(queries[unsure], others[start : start + tile].T.copy()), start, *room)
            rank(unsure, room[1])

    for_tiles(work, len(queries), TILE_QUERIES * max(1, 2048 // len(right)))
    return rows, distances
