"""PCA on the CPU."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.cpu import products
from gpucorrect.backends.cpu.threads import for_tiles
from gpucorrect.backends.host import csr
from gpucorrect.backends.krylov import krylov_pca
from gpucorrect.backends.protocol import Backend, Block, Components, Dense

BLAS_WINS_ABOVE_DENSITY = 0.35
TILE_ROWS = 2048


def pca(backend: Backend, block: Block, n_components: int, seed: int) -> Components:
    """The values alone pick the route, not their format, so dense and sparse input give the same bits."""
    n_rows, n_columns = block.shape
    n_values = np.count_nonzero((block.data if sp.issparse(block) else block) != 0)
    if n_values > BLAS_WINS_ABOVE_DENSITY * n_rows * n_columns:
        rows = products.dense(block)
        mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        centered = rows - mean
        tiles = [centered[first : first + TILE_ROWS // 4] for first in range(0, n_rows, TILE_ROWS // 4)]
        times_gram = _summed_over_tiles(len(tiles), lambda i, q: tiles[i].T @ (tiles[i] @ q))
    else:
        mean, times_gram = _sparse_gram(backend, block)
    return krylov_pca(backend, times_gram, mean, n_rows, n_components, seed)


def _sparse_gram(backend: Backend, block: Block) -> tuple[Dense, Callable[[Dense], Dense]]:
    n_rows = block.shape[0]
    mean = (backend.column_moments(block, np.zeros(n_rows, np.int64), 1)[0, 0] / n_rows).astype(np.float32)
    tiles: dict[int, tuple[Block, Block]] = {}

    def transpose(first: int, last: int) -> None:
        tile = _without_zeros(backend.row_range(block, slice(first, last)))
        tiles[first // TILE_ROWS] = tile, tile.T.tocsr()

    def times_tile(i: int, q: Dense) -> Dense:
        tile, transposed = tiles[i]
        scores = products.project(tile, q) - mean @ q
        return products.project(transposed, scores) - np.outer(mean, scores.sum(axis=0))

    for_tiles(transpose, n_rows, TILE_ROWS)
    return mean, _summed_over_tiles(len(tiles), times_tile)


def _without_zeros(block: Block) -> Block:
    """SciPy's conversion takes ten times as long."""
    if sp.issparse(block):
        return block
    places = np.flatnonzero(block != 0)
    starts = np.searchsorted(places, np.arange(len(block) + 1) * block.shape[1])
    return csr(block.take(places), (places % block.shape[1]).astype(np.int32), starts, block.shape)


def _summed_over_tiles(n_tiles: int, times_tile: Callable[[int, Dense], Dense]) -> Callable[[Dense], Dense]:
    """A tile's scores stay in cache between its two products."""

    def times_gram(q: Dense) -> Dense:
        parts = np.empty((n_tiles, *q.shape), np.float32)
        for_tiles(lambda i, _: np.copyto(parts[i], times_tile(i, q)), n_tiles, 1)
        return parts.sum(axis=0)

    return times_gram
