"""One PCA for all cells: fitted on a sample, then applied in one pass."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Block, Components, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.design import Design


def pca_sample(design: Design) -> Indices:
    """A tenth of the cells, but 10,000 to 20,000: past that, the components hardly move."""
    return design.sample(int(np.clip((design.n_cells - design.n_empty) // 10, 10_000, 20_000)))


def fit_pca(matrix: Matrix, rows: Indices, n_pcs: int, seed: int) -> Components:
    return fit_block(matrix.backend, matrix.take(rows), n_pcs, seed)


def fit_block(backend: Backend, block: Block, n_pcs: int, seed: int) -> Components:
    """With fewer cells or genes than `n_pcs`, there are as many components as the data has."""
    return backend.pca(block, max(min(n_pcs, block.shape[0] - 1, block.shape[1]), 1), seed)


def pca_scores(matrix: Matrix, components: Components) -> Dense:
    scores = matrix.project(components.loadings)
    scores -= components.mean @ components.loadings
    return scores
