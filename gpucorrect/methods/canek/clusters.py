"""Louvain clusters of each query batch, their spanning tree, and each cell's fuzzy weights."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import Settings

MOST_CLUSTERED = 20_000
"""A shared-neighbour graph has about 200 edges a cell."""
CELLS_PER_RESOLUTION = 100
"""A small batch cannot fill many clusters."""


@dataclass(frozen=True)
class Clusters:
    labels: Indices
    """Of every cell of the batches."""
    centers: Dense
    """In the leading dimensions, where clusters are found."""
    edges: Indices
    runs: Runs
    """Each batch's clusters."""


def leading(backend: Backend, points: Dense, n_dims: int) -> Dense:
    return backend.xp.ascontiguousarray(points[:, :n_dims])


def averaging_matrix(labels: Indices, n_groups: int) -> sp.csr_matrix:
    """Groups x rows: multiplying by it gives each group's mean."""
    sizes = np.bincount(labels, minlength=n_groups)
    order = np.argsort(labels.astype(np.min_scalar_type(n_groups)), kind="stable")  # narrow keys sort by radix
    shares = np.repeat(1 / np.maximum(sizes, 1), sizes).astype(np.float32)
    return csr(shares, order.astype(np.int32), np.append(0, sizes.cumsum()).astype(np.int32), (n_groups, len(labels)))


def group_means(backend: Backend, points: Dense, labels: Indices, n_groups: int | None = None) -> Dense:
    """An empty group gets zeros."""
    averaging = averaging_matrix(labels, n_groups or int(labels.max()) + 1)
    return backend.grouped_sums(backend.asarray(averaging), points)


def find_clusters(
    backend: Backend, points: Dense, batches: Runs, samples: list[Indices], settings: Settings
) -> Clusters:
    """Cluster each batch's sample; every other cell joins the nearest centre. `points` are the leading dimensions."""
    samples = [sample[:MOST_CLUSTERED] for sample in samples]
    found = backend.map(lambda i: _labels(backend, points[batches.spans[i]], samples[i], settings), range(len(batches)))
    runs = Runs(np.array([own.max() + 1 for own in found]))
    labels, sampled = runs.joined(found), batches.joined(samples)
    centers = group_means(backend, backend.take(points, sampled), labels[sampled])
    return Clusters(labels, centers, backend.spanning_trees(centers, runs.offsets), runs)


def _labels(backend: Backend, points: Dense, sample: Indices, settings: Settings) -> Indices:
    labels = np.zeros(len(points), np.int64)
    if len(sample) <= settings.cluster_neighbors:
        return labels
    sampled = backend.take(points, sample)
    graph = backend.neighbors(sampled, None, settings.cluster_neighbors)[0]
    resolution = min(settings.resolution, max(len(sample) / CELLS_PER_RESOLUTION, 1))
    found = backend.louvain(graph, resolution, settings.seed, settings.shared_neighbors)
    if len(sample) < len(points):
        labels[:] = backend.to_host(backend.neighbors(points, group_means(backend, sampled, found), 1)[0])[:, 0]
    labels[sample] = found
    return labels


def absorbing_clusters(backend: Backend, clusters: Clusters, enough: np.ndarray) -> Indices:
    """For each cluster, the nearest along the tree that has enough pairs, numbered among those that do."""
    if not enough.any():
        return np.zeros(len(enough), np.int64)
    centers, (tails, heads) = backend.to_host(clusters.centers), clusters.edges.T
    lengths = np.linalg.norm(centers[tails] - centers[heads], axis=1) + 1e-6
    tree = sp.csr_matrix((lengths, (tails, heads)), shape=(len(enough), len(enough)))
    return dijkstra(tree, directed=False, indices=np.flatnonzero(enough)).argmin(axis=0)


def regroup(backend: Backend, points: Dense, labels: Indices) -> Clusters:
    """The clusters of one batch."""
    centers = group_means(backend, points, labels)
    runs = Runs.of([centers])
    return Clusters(labels, centers, backend.spanning_trees(centers, runs.offsets), runs)


def memberships(backend: Backend, points: Dense, clusters: Clusters, settings: Settings) -> Sparse:
    """Cells x clusters. With no edges to follow, each cell belongs to its own cluster alone."""
    edges = clusters.edges if settings.fuzzy else clusters.edges[:0]
    return backend.fuzzy_weights(points, clusters.labels, clusters.centers, edges, settings.sharpness)
