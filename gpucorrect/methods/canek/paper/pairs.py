"""Mutual nearest neighbours, the observations of a batch effect, and their optional filter."""

import numpy as np

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices, Sparse


def find_pairs(backend: Backend, query: Dense, reference: Dense, k: int) -> Indices:
    """Pairs x 2 (query row, reference row), ordered by query."""
    return backend.mutual_pairs(query, reference, min(k, len(reference)), min(k, len(query)))


def differences(pairs: Indices, n_query: int, n_reference: int) -> Sparse:
    """Pairs x cells, on the host: multiplying the query's cells and then the reference's gives reference - query."""
    columns = (pairs + np.array([0, n_query])).astype(np.int32).ravel()
    signs = np.tile(np.array([-1, 1], np.float32), len(pairs))
    return csr(signs, columns, 2 * np.arange(len(pairs) + 1), (len(pairs), n_query + n_reference))


def cluster_medians(backend: Backend, terms: Sparse, offsets: Indices, cells: Block) -> Dense:
    """Clusters x columns, from `differences` whose pairs are ordered by cluster. One with no pairs gets zeros."""
    return backend.batched_median(backend.grouped_sums(backend.asarray(terms), cells), offsets)


def without_outliers(backend: Backend, query: Dense, reference: Dense, pairs: Indices, labels: Indices) -> Indices:
    """Drop pairs whose length is over 1.5 interquartile ranges outside the quartiles of their query cell's cluster."""
    differences = backend.take(query, pairs[:, 0]) - backend.take(reference, pairs[:, 1])
    lengths = np.sqrt(backend.to_host((differences * differences).sum(axis=1)))
    clusters, keep = labels[pairs[:, 0]], np.ones(len(pairs), bool)
    for cluster in np.unique(clusters):
        inside = clusters == cluster
        low, high = np.percentile(lengths[inside], [25, 75])
        margin = 1.5 * (high - low)
        keep[inside] = (lengths[inside] >= low - margin) & (lengths[inside] <= high + margin)
    return pairs[keep]
