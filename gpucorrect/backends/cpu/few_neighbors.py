"""A few exact neighbours in each of many small sets, by direct differences."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.threads import for_tiles, kernel
from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.backends.tiles import query_tiles

HEIGHT, STEP = 64, 4
NO_KEY = 0x7F800000_FFFFFFFF
"""An infinite distance, and row -1."""
DIFFERENCES_PER_TASK = 1 << 24


@kernel(inline="always", fastmath={"contract"})
def _add_squares(by_dimension: Any, d: int, block: Any, squares: Any) -> None:
    """`STEP` dimensions of `STEP` references at a time, so that loads and stores are few beside the arithmetic."""
    for i in range(HEIGHT):
        q0, q1, q2, q3 = by_dimension[d, i], by_dimension[d + 1, i], by_dimension[d + 2, i], by_dimension[d + 3, i]
        for j in range(STEP):
            square = squares[j * HEIGHT + i] + (q0 - block[j][0]) ** 2
            square = (square + (q1 - block[j][1]) ** 2) + (q2 - block[j][2]) ** 2
            squares[j * HEIGHT + i] = square + (q3 - block[j][3]) ** 2


@kernel(inline="always")
def _four(row: Any, d: int) -> Any:
    return row[d], row[d + 1], row[d + 2], row[d + 3]


@kernel(fastmath={"contract"})
def _search(queries: Any, references: Any, tiles: Any, among_self: bool, rows: Any, distances: Any) -> None:
    """Vectorised across a tile's queries, so that a handful of references wastes no lanes.

    The references' width is padded to a multiple of `STEP`.
    """
    width, k = uint64(references.shape[1]), uint64(rows.shape[1])
    by_dimension, squares = np.zeros((width, HEIGHT), np.float32), np.empty(STEP * HEIGHT, np.float32)
    best, keys = np.empty((k, HEIGHT), np.int64), np.empty(HEIGHT, np.int64)
    bits = squares.view(np.int32)  # non-negative floats sort as their bits do
    for tile in tiles:
        first, n, last = np.int64(tile[0]), np.int64(tile[1] - tile[0]), np.int64(tile[3]) - 1
        for i in range(uint64(n)):
            for d in range(uint64(queries.shape[1])):
                by_dimension[d, i] = queries[uint64(first) + i, d]
        best[:] = NO_KEY
        for left in range(np.int64(tile[2]), last + 1, STEP):
            r0, r1 = references[left], references[min(left + 1, last)]
            r2, r3 = references[min(left + 2, last)], references[min(left + 3, last)]
            squares[:] = 0
            for d in range(uint64(0), width, uint64(STEP)):
                _add_squares(by_dimension, d, (_four(r0, d), _four(r1, d), _four(r2, d), _four(r3, d)), squares)
            for j in range(left, left + min(STEP, int(last) + 1 - left)):
                at = uint64((j - left) * HEIGHT)
                for i in range(uint64(HEIGHT)):
                    keys[i] = NO_KEY if among_self & (first + np.int64(i) == j) else np.int64(bits[at + i]) << 32 | j
                for place in range(k):
                    for i in range(HEIGHT):
                        best[place, i], keys[i] = min(best[place, i], keys[i]), max(best[place, i], keys[i])
        for place in range(k):
            for i in range(n):
                bits[i] = best[place, i] >> 32
                rows[first + i, place], distances[first + i, place] = np.int32(best[place, i]), np.sqrt(squares[i])


def segment_neighbors(
    queries: Dense, offsets: Indices, references: Dense | None, reference_offsets: Indices, k: int
) -> tuple[Any, Dense]:
    queries = np.require(queries, np.float32, ["C", "W"])
    others = np.zeros((reference_offsets[-1], -(-queries.shape[1] // STEP) * STEP), np.float32)
    others[:, : queries.shape[1]] = (queries if references is None else references)[: len(others)]
    tiles = query_tiles(offsets, reference_offsets, HEIGHT)
    rows, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    step = max(DIFFERENCES_PER_TASK // (HEIGHT * queries.shape[1] * (np.diff(reference_offsets).max() + 1)), 1)
    for_tiles(lambda a, b: _search(queries, others, tiles[a:b], references is None, rows, distances), len(tiles), step)
    return rows, distances
