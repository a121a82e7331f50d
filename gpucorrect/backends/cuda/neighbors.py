"""Exact nearest neighbours: one kernel gives tiles of squared distances, and another picks from them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda import memory
from gpucorrect.backends.cuda.arrays import floats
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.protocol import Dense, Indices

Search: TypeAlias = Callable[[Dense, Dense, int, Any], tuple[Any, Dense]]
"""Takes what `search` takes, and gives what it gives."""
TILE = 64
"""As in distances.cu."""


def neighbors(search: Search, queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
    queries = floats(queries)
    if references is None:
        return search(queries, queries, k, cp.arange(len(queries), dtype=np.int32))
    return search(queries, floats(references), k, None)


def mutual_pairs(search: Search, queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
    """Every reference is searched in return: finding out which ones matter would mean waiting for the GPU."""
    queries, references = floats(queries), floats(references)
    forward = search(queries, references, k_references, None)[0]
    backward = search(references, queries, k_queries, None)[0]
    launch("keep_mutual", forward.size, backward, len(queries), k_references, k_queries, forward)
    partners = forward.get().ravel()
    mutual = np.flatnonzero(partners >= 0)
    return np.column_stack([mutual // k_references, partners[mutual]])


def search(queries: Dense, references: Dense, k: int, own: Any) -> tuple[Any, Dense]:
    """`own`, unless None, holds for each query a reference to leave out. Ties go to the lower reference."""
    (n, width), n_references = queries.shape, len(references)
    rows, lengths = cp.empty((n, k), np.int32), cp.empty((n, k), np.float32)
    step = memory.rows_per_chunk(n, 4 * n_references)
    squares = cp.empty((step, n_references), np.float32)
    for first in range(0, n, step):
        span, height = slice(first, first + step), min(step, n - first)
        n_tiles = -(-height // TILE) * -(-n_references // TILE)
        launch("distances", n_tiles, queries[span], references, height, n_references, width, squares)
        left_out = None if own is None else own[span]
        launch("select_nearest", height, squares, None, left_out, n_references, k, rows[span], lengths[span])
    return rows, lengths


def search_among(candidates: Any, queries: Dense, references: Dense, k: int, own: Any) -> tuple[Any, Dense]:
    """`search`, with each query confined to its row of distinct `candidates`."""
    candidates, (n, n_each) = cp.ascontiguousarray(candidates, np.int32), candidates.shape
    rows, lengths = cp.empty((n, k), np.int32), cp.empty((n, k), np.float32)
    squares = cp.empty((n, n_each), np.float32)
    launch("candidate_distances", squares.size, queries, references, candidates, n, n_each, queries.shape[1], squares)
    launch("select_nearest", n, squares, candidates, own, n_each, k, rows, lengths)
    return rows, lengths
