"""Whole rows from a grid of tiles."""

from typing import Any

import scipy.sparse as sp

from gpucorrect.backends import device_of, get_backend
from gpucorrect.matrix.source import as_block, by_rows, is_sparse, stack


def join_tiles(grid: list[list[Any]]) -> Any:
    """Dense or CSR rows, on the device of the tiles, which may be of any kind."""
    if len(grid) == len(grid[0]) == 1:
        return by_rows(grid[0][0])
    backend, host = get_backend(device_of(grid[0][0])), get_backend("cpu")
    with backend.active():
        rows = []
        for tiles in grid:
            blocks = [as_block(backend, tile, canonical=True) for tile in tiles]  # a job puts its own rows in order
            if len(blocks) == 1:
                rows.append(blocks[0])
            elif all(map(is_sparse, blocks)):
                rows.append(backend.asarray(sp.hstack([host.asarray(block) for block in blocks], format="csr")))
            else:
                rows.append(backend.xp.concatenate([backend.dense(block) for block in blocks], axis=1))
        return stack(backend, rows)
