"""What is kept of an atlas: enough to pair with, and no cell's own expression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.counts import Cell
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix.corrected import CorrectedMatrix
from gpucorrect.methods.common.sketch import sketch_one
from gpucorrect.methods.expression.partition import Atlas

Array = NDArray[np.float32]

SKETCH_CELLS = 20_000
MOST_GROUPS = 500
CELLS_PER_GROUP = 10


class Scale(NamedTuple):
    """How the atlas was normalised."""

    log_base: float
    """See `backends.counts`. NaN stands for scaled values."""
    total: float
    """Of every cell before the logarithm, or NaN if they had no common total."""
    means: Array
    """Of each gene before the logarithm."""


class Counts(NamedTuple):
    """For each group; see `Atlas`."""

    shares: Array
    detected: Array
    depths: Array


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
    scale: Scale | None = None
    """Format 1 has none."""
    counts: Counts | None = None
    """Only if the atlas was corrected at the level of counts."""

    def atlas(self, genes: Indices, n_more_dims: int) -> Atlas:
        """For the model of expression: some of the genes, and further dimensions in which the atlas lies at zero."""
        centers = np.pad(_averaging(self.groups) @ self.points, [(0, 0), (0, n_more_dims)])
        if self.counts is None:
            return Atlas(centers, np.bincount(self.groups), self.profiles[:, genes])
        shares, detected, depths = self.counts
        covered = np.maximum(shares[:, genes].sum(axis=1), np.float32(1e-6))
        sizes = np.bincount(self.groups)
        return Atlas(centers, sizes, shares[:, genes] / covered[:, None], detected * covered, depths * covered)


def freeze(
    expression: CorrectedMatrix,
    embedding: Dense,
    order: Indices,
    pca: tuple[Indices, Array, Array],
    log_base: float,
    total: float,
    has_counts: bool,
) -> Frozen:
    """`order` is a random order of the cells, and `pca` its genes, mean and loadings. The matrix is read once."""
    backend, xp = expression.matrix.backend, expression.matrix.backend.xp
    rows = order[sketch_one(backend, backend.take(embedding, order), SKETCH_CELLS)]
    points = backend.take(embedding, rows)
    groups = _small_groups(backend, points)
    averaging, first = _averaging(groups[np.argsort(rows)]).tocsc(), 0
    profiles, linear, weighted = xp.zeros((3, averaging.shape[0], expression.shape[1]), np.float32)
    measures = []
    for block in map(backend.asarray, expression.gather(np.sort(rows))):
        means = backend.asarray(averaging[:, first : (first := first + block.shape[0])])
        backend.grouped_sums(means, block, out=profiles)
        if log_base > 0:
            base = backend.asarray(np.full(block.shape[0], log_base, np.float32))
            backend.grouped_sums(means, backend.rescale(block, base, "expm1"), out=linear)
        if has_counts:
            values, cells = backend.measure_cells(block, log_base, False)
            backend.grouped_sums(means, values, out=weighted)
            measures.append(backend.to_host(cells))
    shares = np.bincount(groups) / len(groups)
    scale = Scale(log_base, total, (shares @ backend.to_host(linear if log_base > 0 else profiles)).astype(np.float32))
    counts = _counts(backend.to_host(weighted), np.concatenate(measures), averaging) if has_counts else None
    return Frozen(*pca, backend.to_host(points), groups, backend.to_host(profiles), scale, counts)


def _counts(weighted: Array, cells: Array, averaging: sp.csc_matrix) -> Counts:
    depths = np.exp(averaging @ np.log(np.maximum(cells[:, Cell.TOTAL] / cells[:, Cell.UNIT], 1)))
    shares = weighted / np.maximum(weighted.sum(axis=1, keepdims=True), 1)
    return Counts(shares, averaging @ cells[:, Cell.DETECTED], depths)


def _averaging(groups: Indices) -> sp.csr_matrix:
    """Groups x members."""
    return sp.csr_matrix(((1 / np.bincount(groups))[groups], (groups, np.arange(len(groups)))), dtype=np.float32)


def _small_groups(backend: Backend, points: Dense) -> Indices:
    """A few steps of k-means, from seeds that include the rare populations."""
    n_groups = min(max(len(points) // CELLS_PER_GROUP, 1), MOST_GROUPS)
    centers = backend.take(points, sketch_one(backend, points, n_groups))
    for _ in range(4):
        groups = np.unique(backend.to_host(backend.neighbors(points, centers, 1)[0])[:, 0], return_inverse=True)[1]
        centers = backend.grouped_sums(backend.asarray(_averaging(groups)), points)
    return groups
