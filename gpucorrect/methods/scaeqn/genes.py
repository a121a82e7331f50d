"""From shifts of the scores to a correction of every gene, in one pass over the matrix."""

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.matrix import Matrix
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.batch_term import kept_share

MOST_CELLS_PER_HALF = 10_000


def gene_vectors(matrix: Matrix, scores: Dense, sample: Indices, groups: Groups) -> Dense:
    """Each gene's slope on each score, then for each group, the offset that the scores do not explain.

    `sample` is the PCA's, so for the genes that drove it the slopes are its loadings.
    """
    backend = matrix.backend
    n_cells, width = scores.shape
    sampled = backend.to_host(backend.take(scores, sample)).astype(np.float64)
    sampled -= sampled.mean(axis=0)
    regression = np.linalg.pinv(sampled.T @ sampled, rtol=1e-6, hermitian=True) @ sampled.T

    # Each group's mean is taken on two halves, whose agreement tells an offset from noise.
    halves = [groups.rows[span][first::2][:MOST_CELLS_PER_HALF] for span in groups.spans() for first in (0, 1)]
    means = _weighted_rows(halves, [np.full(len(half), 1 / max(len(half), 1)) for half in halves], n_cells)
    sums = matrix.grouped_sums(sp.vstack([_weighted_rows([sample] * width, list(regression), n_cells), means], "csr"))
    slopes = sums[:width]
    residuals = sums[width:] - backend.grouped_sums(backend.asarray(means), scores) @ slopes
    return backend.xp.concatenate([slopes, _offsets(backend, residuals, groups)])


def cell_weights(backend: Backend, shifts: Dense, groups: Groups) -> Sparse:
    """To go with `gene_vectors`: a corrected cell's shift, and 1 for its batch. `shifts` follows `groups.rows`."""
    n_cells, width = shifts.shape
    codes, places = groups.codes(), np.argsort(groups.rows)
    moved = places[~np.isin(codes[places], np.flatnonzero(groups.pinned))]
    values = np.ones((len(moved), width + 1), np.float32)
    values[:, :width] = backend.to_host(backend.take(shifts, moved))
    columns = np.tile(np.arange(width + 1, dtype=np.int32), (len(moved), 1))
    columns[:, width] += codes[moved].astype(np.int32)
    starts = np.cumsum(np.bincount(groups.rows[moved] + 1, minlength=n_cells + 1)) * (width + 1)
    shape = n_cells, width + len(groups.sizes)
    return backend.asarray(sp.csr_matrix((values.ravel(), columns.ravel(), starts), shape))


def _weighted_rows(cells: list[Indices], weights: list[Dense], n_cells: int) -> sp.csr_matrix:
    starts = np.cumsum([0, *map(len, cells)])
    return sp.csr_matrix((np.concatenate(weights), np.concatenate(cells), starts), (len(cells), n_cells), np.float32)


def _offsets(backend: Backend, residuals: Dense, groups: Groups) -> Dense:
    xp, references = backend.xp, backend.asarray(groups.references)
    first, second = (half[references] - half for half in (residuals[0::2], residuals[1::2]))
    offsets = (first + second) / 2
    signal = (first * second).sum(axis=1) / xp.maximum((offsets * offsets).sum(axis=1), 1e-20)
    has_halves = backend.asarray(np.minimum(groups.sizes, groups.sizes[groups.references]) > 1)
    offsets *= (kept_share(signal) * has_halves)[:, None]
    return offsets - (backend.asarray(groups.centering()) @ offsets)[references]
