"""One merge: cluster the query, pair it with the reference, and take each cluster's median difference."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.paper.pairs import cluster_medians, differences, find_pairs, without_outliers
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.trees import Trees, grow_trees
from gpucorrect.methods.common.groups import group_means
from gpucorrect.methods.common.segments import Segments

CLUSTER_DIMS, CLUSTER_NEIGHBORS = 10, 30
FEWEST_PAIRS = 0.08
"""A cluster with no more than this many pairs, per cell and neighbour, joins another."""
MOST_CLUSTERED = 20_000
"""A shared-neighbour graph has about 200 edges a cell."""


@dataclass(frozen=True)
class Merge:
    labels: Indices
    """Of each query cell."""
    edges: Indices
    weights: Sparse
    """Query cells x clusters."""
    terms: sp.csr_matrix
    """The pairs' `differences`, cluster by cluster."""
    pairs: Segments
    """Each cluster's."""
    paired_share: float
    shifts: Dense
    """Clusters x dimensions."""


def merge(backend: Backend, query: Dense, n_empty: int, reference: Dense, settings: Settings) -> Merge:
    """The rows of `query` are in random order, and then come its `n_empty` empty droplets."""
    lead, n_cells = backend.xp.ascontiguousarray(query[:, :CLUSTER_DIMS]), len(query) - n_empty
    n_clustered = min(n_cells, MOST_CLUSTERED)
    labels = _louvain_labels(backend, lead, n_clustered, settings.seed)
    trees = _trees(backend, lead[:n_clustered], labels[:n_clustered])

    by_cluster = np.argsort(labels[:n_cells], kind="stable")
    offered = backend.take(query, by_cluster)
    pairs = find_pairs(backend, offered, reference, settings.n_neighbors)
    if settings.filter_pairs:
        pairs = without_outliers(backend, offered, reference, pairs, labels[by_cluster])
    pairs[:, 0] = by_cluster[pairs[:, 0]]

    sizes = np.bincount(labels[:n_cells])
    per_neighbor = np.bincount(labels[pairs[:, 0]], minlength=len(sizes)) / min(settings.n_neighbors, n_cells)
    if not (enough := np.ceil(per_neighbor) > FEWEST_PAIRS * sizes).all():
        pairs = pairs[enough[labels[pairs[:, 0]]]] if enough.any() else pairs
        labels = absorbing_clusters(backend, trees, enough)[labels]
        trees = _trees(backend, lead[:n_cells], labels[:n_cells])

    terms = differences(pairs, len(query), len(reference))
    of_clusters = Segments(np.bincount(labels[pairs[:, 0]], minlength=len(trees.centers)))
    shifts = cluster_medians(backend, terms, of_clusters.offsets, backend.stack([query, reference]))
    weights = trees.memberships(backend, lead, backend.asarray(labels), n_cells, 1 if settings.fuzzy else None)
    return Merge(labels, trees.edges, weights, terms, of_clusters, len(np.unique(pairs[:, 0])) / n_cells, shifts)


def _louvain_labels(backend: Backend, points: Dense, n_clustered: int, seed: int) -> Indices:
    """The first rows are clustered, and every other joins the nearest centre."""
    if n_clustered <= CLUSTER_NEIGHBORS:
        return np.zeros(len(points), np.int64)
    labels = backend.louvain(backend.neighbors(points[:n_clustered], None, CLUSTER_NEIGHBORS)[0], 1.0, seed)
    if n_clustered < len(points):
        centers = group_means(backend, points[:n_clustered], backend.asarray(labels), labels.max() + 1)[0]
        labels = np.append(labels, backend.to_host(backend.neighbors(points[n_clustered:], centers, 1)[0]))
    return labels


def _trees(backend: Backend, points: Dense, labels: Indices) -> Trees:
    centers = group_means(backend, points, backend.asarray(labels), labels.max() + 1)[0]
    return grow_trees(backend, centers, Segments(np.array([len(centers)])))


def absorbing_clusters(backend: Backend, trees: Trees, enough: np.ndarray) -> Indices:
    """For each cluster, the nearest along the tree that has enough pairs, numbered among those that do."""
    if not enough.any():
        return np.zeros(len(enough), np.int64)
    centers, (tails, heads) = backend.to_host(trees.centers), trees.edges.T
    lengths = np.linalg.norm(centers[tails] - centers[heads], axis=1) + 1e-6
    tree = sp.csr_matrix((lengths, (tails, heads)), shape=(len(enough), len(enough)))
    return dijkstra(tree, directed=False, indices=np.flatnonzero(enough)).argmin(axis=0)
