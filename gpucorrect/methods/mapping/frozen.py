"""What is kept of an atlas: enough to pair with, and no cell's own expression."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix.corrected import CorrectedMatrix
from gpucorrect.methods.canek.clusters import averaging_matrix, group_means
from gpucorrect.methods.canek.sketch import sketch

Array = NDArray[np.float32]

SKETCH_CELLS = 20_000
MOST_GROUPS = 500
CELLS_PER_GROUP = 10


@dataclass(frozen=True)
class Frozen:
    """On the host."""

    pca_genes: Indices
    mean: Array
    loadings: Array
    """A cell's place is `(expression[pca_genes] - mean) @ loadings`."""
    points: Array
    """Corrected places of a sketch of the cells. Any head of it is a fair sample; rare cells come last."""
    groups: Indices
    """For each point, its row of `profiles`."""
    profiles: Array
    """Mean corrected expression of small groups of like cells, groups x genes."""


def freeze(
    expression: CorrectedMatrix, embedding: Dense, order: Indices, pca_genes: Indices, mean: Array, loadings: Array
) -> Frozen:
    """`order` is a random order of the cells. The matrix is read once."""
    backend, n_cells = expression.matrix.backend, len(order)
    rows = order[sketch(backend, backend.take(embedding, order), SKETCH_CELLS)]
    points = backend.take(embedding, rows)
    groups = _small_groups(backend, points)
    labels = np.full(n_cells, groups.max() + 1)
    labels[rows] = groups
    averaging = averaging_matrix(labels, int(groups.max()) + 2)[:-1]
    profiles = expression.matrix.grouped_sums(averaging)
    shares = backend.asarray(averaging @ backend.to_host(expression.weights))
    backend.grouped_sums(shares, expression.vectors, out=profiles)
    return Frozen(pca_genes, mean, loadings, backend.to_host(points), groups, backend.to_host(profiles))


def _small_groups(backend: Backend, points: Dense) -> Indices:
    """A few steps of k-means, from seeds that include the rare populations."""
    n_groups = min(max(len(points) // CELLS_PER_GROUP, 1), MOST_GROUPS)
    centers = backend.take(points, sketch(backend, points, n_groups))
    for _ in range(4):
        groups = np.unique(backend.to_host(backend.neighbors(points, centers, 1)[0])[:, 0], return_inverse=True)[1]
        centers = group_means(backend, points, groups)
    return groups
