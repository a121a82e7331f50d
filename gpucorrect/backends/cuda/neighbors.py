"""Exact nearest neighbours, from one kernel that takes distances and picks from them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import floats, upload
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.protocol import Dense, Indices, Labels
from gpucorrect.backends.tiles import query_tiles

Search: TypeAlias = Callable[[Dense, Dense, int, Any], tuple[Any, Dense]]
"""Takes what `search` takes, and gives what it gives."""
HEIGHT = 128
"""As in nearest.cu."""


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


def segment_neighbors(
    queries: Dense, offsets: Indices, references: Dense | None, reference_offsets: Indices, k: int
) -> tuple[Labels, Dense]:
    queries, (tiles,) = floats(queries), upload(query_tiles(offsets, reference_offsets, HEIGHT))
    if references is None:
        return search(queries, queries, k, cp.arange(len(queries), dtype=np.int32), tiles)
    return search(queries, floats(references), k, None, tiles)


def search(queries: Dense, references: Dense, k: int, own: Any, tiles: Any = None) -> tuple[Any, Dense]:
    """`own`, unless None, holds for each query a reference to leave out. Ties go to the lower reference."""
    n, width = queries.shape
    rows, lengths = cp.empty((n, k), np.int32), cp.empty((n, k), np.float32)
    n_tiles = -(-n // HEIGHT) if tiles is None else len(tiles) // 4
    launch("nearest", n_tiles, queries, references, width, tiles, n, len(references), own, k, rows, lengths)
    return rows, lengths


def search_among(candidates: Any, queries: Dense, references: Dense, k: int, own: Any) -> tuple[Any, Dense]:
    """`search`, with each query confined to its row of distinct `candidates`."""
    candidates, (n, n_each) = cp.ascontiguousarray(candidates, np.int32), candidates.shape
    rows, lengths = cp.empty((n, k), np.int32), cp.empty((n, k), np.float32)
    squares = cp.empty((n, n_each), np.float32)
    launch("candidate_distances", squares.size, queries, references, candidates, n, n_each, queries.shape[1], squares)
    launch("select_nearest", squares.size, squares, candidates, own, n, n_each, k, rows, lengths)
    return rows, lengths
