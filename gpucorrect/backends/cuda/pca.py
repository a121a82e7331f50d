"""PCA with cuBLAS."""

from functools import partial

import numpy as np

from gpucorrect.backends.krylov import krylov_pca
from gpucorrect.backends.protocol import Backend, Block, Components, Dense

TILE_VALUES = 1 << 24
"""Fixed, since the order of a sum, and so its bits, must not depend on free memory."""


def pca(backend: Backend, block: Block, n_components: int, seed: int) -> Components:
    """Sparse rows are filled in a tile at a time, so dense and sparse input give the same bits."""
    n_rows, n_columns = block.shape
    mean = (backend.column_moments(block, np.zeros(n_rows, np.int64), 1)[0, 0] / n_rows).astype(np.float32)
    step = max(TILE_VALUES // n_columns, 1)
    tiles = [backend.row_range(block, slice(first, min(first + step, n_rows))) for first in range(0, n_rows, step)]

    def times_gram(q: Dense | None) -> Dense:
        """None stands for the identity."""
        total = backend.xp.zeros((n_columns, n_columns) if q is None else q.shape, np.float32)
        for tile in tiles:
            centered = backend.dense(tile) - mean
            total += centered.T @ (centered if q is None else centered @ q)
        return total

    # One large product costs a GPU less than filling in the tiles again for every step.
    times = partial(backend.xp.matmul, times_gram(None)) if n_columns**2 <= TILE_VALUES else times_gram
    return krylov_pca(backend, times, mean, n_rows, n_components, seed)
