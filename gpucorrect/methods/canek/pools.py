"""Pools of pairs. A cluster's vector is the per-gene median of its pools' mean differences."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Block, Dense, Indices


@dataclass(frozen=True)
class Pools:
    matrix: sp.csr_matrix
    """Pools x cells: multiplying by it gives each pool's mean of reference minus query."""
    offsets: Indices
    """Where each cluster's pools start."""

    def of_cells(self, rows: Indices, n_cells: int) -> "Pools":
        """The same pools, with column j moved to `rows[j]`."""
        local = self.matrix
        matrix = sp.csr_matrix((local.data.copy(), rows[local.indices], local.indptr.copy()), (local.shape[0], n_cells))
        matrix.sum_duplicates()
        return Pools(matrix, self.offsets)


def deal_pools(pairs: Indices, labels: Indices, n_clusters: int, n_reference: int, n_pools: int | None) -> Pools:
    """Columns are the query cells, then the reference cells.

    The query cells are ordered by their `labels` and at random within each, and `pairs` by query. A query cell's
    pairs stay in one pool.
    """
    if n_pools is None:
        per_cluster = np.bincount(labels[pairs[:, 0]], minlength=n_clusters)
        starts = np.arange(len(pairs) + 1)
    else:
        per_cell = np.bincount(pairs[:, 0], minlength=len(labels))
        cell_starts = np.append(0, per_cell[per_cell > 0].cumsum())
        n_paired = np.bincount(labels[per_cell > 0], minlength=n_clusters)
        per_cluster = np.minimum(n_paired, n_pools)
        cluster = np.repeat(np.arange(n_clusters), per_cluster)
        rank = np.arange(len(cluster)) - (per_cluster.cumsum() - per_cluster)[cluster]
        first_cell = (n_paired.cumsum() - n_paired)[cluster] + rank * n_paired[cluster] // per_cluster[cluster]
        starts = np.append(cell_starts[first_cell], len(pairs))
    sizes = np.diff(starts)
    shares = np.empty((len(pairs), 2), np.float32)
    shares[:, 1] = np.repeat(1 / sizes, sizes)
    shares[:, 0] = -shares[:, 1]
    columns = pairs.astype(np.int32)
    columns[:, 1] += len(labels)
    shape = len(sizes), len(labels) + n_reference
    matrix = sp.csr_matrix((shares.ravel(), columns.ravel(), 2 * starts.astype(np.int32)), shape)
    return Pools(matrix, np.append(0, per_cluster.cumsum()))


def pooled_medians(backend: Backend, pools: Pools, cells: Block) -> Dense:
    """Clusters x columns. A cluster with no pairs gets zeros."""
    return backend.batched_median(backend.grouped_sums(backend.asarray(pools.matrix), cells), pools.offsets)
