"""Pools of pairs. A cluster's vector is the per-gene median of its pools' mean differences."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices


@dataclass(frozen=True)
class Pools:
    matrix: sp.csr_matrix
    """Pools x cells: multiplying by it gives each pool's mean of reference minus query."""
    offsets: Indices
    """Where each cluster's pools start."""

    def of_cells(self, rows: Indices, n_cells: int) -> "Pools":
        """The same pools, with column j moved to `rows[j]`."""
        by_cell = self.matrix.tocsc()  # sorts by counting, where sum_duplicates alone would compare
        by_cell.sum_duplicates()
        order = np.argsort(rows)
        local = by_cell[:, order].tocsr()
        return Pools(csr(local.data, rows[order][local.indices], local.indptr, (local.shape[0], n_cells)), self.offsets)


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
