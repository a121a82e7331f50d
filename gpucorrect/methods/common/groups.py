"""Groups of rows: their sums and means, by labels that stay on the device, and which of them are joined."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from gpucorrect.backends.protocol import Backend, Dense, Indices, Labels, Sparse


def group_sizes(groups: Sparse) -> Dense:
    """From `Backend.grouping`, as float32."""
    return (groups.indptr[1:] - groups.indptr[:-1]).astype(np.float32)


def group_means(backend: Backend, points: Dense, labels: Labels, n_groups: int) -> tuple[Dense, Dense]:
    """Groups x dimensions, and each group's size. An empty group gets zeros."""
    groups = backend.grouping(labels, n_groups)
    sizes = group_sizes(groups)
    return backend.grouped_sums(groups, points) / backend.xp.maximum(sizes, 1)[:, None], sizes


def joined(first: Indices, second: Indices) -> Indices:
    """For each row, on the host: rows that share either code, directly or through others, get the same number."""
    offset = first.max() + 1
    n_codes = offset + second.max() + 1
    graph = sp.csr_matrix((np.ones(len(first)), (first, offset + second)), (n_codes, n_codes))
    return np.unique(connected_components(graph, directed=False)[1][first], return_inverse=True)[1]
