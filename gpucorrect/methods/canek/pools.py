"""Pools of pairs. A cluster's vector is the per-gene median of its pools' mean differences."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices


@dataclass(frozen=True)
class Pools:
    matrix: sp.csr_matrix
    """Pools x cells: multiplying by it gives each pool's mean of reference minus query."""
    offsets: Indices
    """Where each cluster's pools start."""

    def only(self, clusters: NDArray[np.bool_]) -> "Pools":
        if clusters.all():
            return self
        sizes = np.diff(self.offsets)
        return Pools(self.matrix[np.repeat(clusters, sizes)], np.append(0, sizes[clusters].cumsum()))

    def compacted(self, cells: Indices) -> tuple["Pools", Indices]:
        """The same pools over only the `cells` that they use, in ascending order, and those cells."""
        matrix, used = self.matrix, np.flatnonzero(np.bincount(self.matrix.indices))
        used = used[np.argsort(cells[used])]
        column = np.empty(len(cells), np.int32)
        column[used] = np.arange(len(used))
        # Transposing sorts by counting, where sum_duplicates alone would compare.
        by_cell = csr(matrix.data, column[matrix.indices], matrix.indptr, (matrix.shape[0], len(used))).tocsc()
        by_cell.sum_duplicates()
        return Pools(by_cell.tocsr(), self.offsets), cells[used]


def deal_pools(pairs: Indices, labels: Indices, n_clusters: int, n_reference: int, n_pools: int | None) -> Pools:
    """Columns are the query cells, then the reference cells.

    The query cells are ordered by their `labels` and at random within each, and `pairs` by query. A query cell's
    pairs stay in one pool.
    """
    if n_pools is None:
        per_cluster = np.bincount(labels[pairs[:, 0]], minlength=n_clusters)
        starts, shares = np.arange(len(pairs) + 1), np.ones(len(pairs))
    else:
        per_cell = np.bincount(pairs[:, 0], minlength=len(labels))
        n_paired, per_cell = np.bincount(labels[per_cell > 0], minlength=n_clusters), per_cell[per_cell > 0]
        per_cluster = np.minimum(n_paired, n_pools)
        cluster = np.repeat(np.arange(n_clusters), per_cluster)
        rank = np.arange(len(cluster)) - (per_cluster.cumsum() - per_cluster)[cluster]
        first_cells = (n_paired.cumsum() - n_paired)[cluster] + rank * n_paired[cluster] // per_cluster[cluster]
        n_cells = np.diff(first_cells, append=len(per_cell))
        starts = np.append((per_cell.cumsum() - per_cell)[first_cells], len(pairs))
        # Each query cell has one vote, or the quiet cells at a cluster's centre, with most pairs, would decide.
        shares = np.repeat(1 / (per_cell * np.repeat(n_cells, n_cells)), per_cell)
    values, columns = np.empty((len(pairs), 2), np.float32), pairs.astype(np.int32, order="C")
    values[:, 0], values[:, 1] = -shares, shares
    columns[:, 1] += len(labels)
    matrix = csr(values.ravel(), columns.ravel(), 2 * starts, (len(starts) - 1, len(labels) + n_reference))
    return Pools(matrix, np.append(0, per_cluster.cumsum()))


def pooled_medians(backend: Backend, pools: Pools, cells: Block) -> Dense:
    """Clusters x columns. A cluster with no pairs gets zeros."""
    return backend.batched_median(backend.grouped_sums(backend.asarray(pools.matrix), cells), pools.offsets)
