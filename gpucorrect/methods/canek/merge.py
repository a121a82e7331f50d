"""One merge: cluster the query, pair it with the reference, and estimate each cluster's vector."""

from dataclasses import dataclass

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek import calibration as calibrating
from gpucorrect.methods.canek.clusters import (
    Clusters,
    absorbing_clusters,
    find_clusters,
    leading,
    memberships,
    regroup,
)
from gpucorrect.methods.canek.pairs import find_pairs, neighbor_count, without_outliers
from gpucorrect.methods.canek.pools import Pools, deal_pools, pooled_medians
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import sample_size, sketch

MOST_CLUSTERED = 20_000
"""A shared-neighbour graph has about 200 edges a cell."""


@dataclass(frozen=True)
class Merge:
    sample: Indices
    """The query cells that were offered for pairing."""
    clusters: Clusters
    weights: Sparse
    """Query cells x clusters."""
    pairs: Indices
    """Of the last round: places in `sample`, and reference rows."""
    pools: Pools
    """Columns are the cells of `sample`, then the reference."""
    shifts: Dense
    """Clusters x dimensions."""
    calibration: calibrating.Calibration | None


def merge(backend: Backend, query: Dense, reference: Dense, settings: Settings) -> Merge:
    """The rows of `query` are in random order."""
    sample = sketch(backend, query, sample_size(len(query))) if settings.sketch else np.arange(len(query))
    lead = leading(backend, query, settings.cluster_dims)
    clusters = find_clusters(backend, lead, sample[:MOST_CLUSTERED], settings)
    sample = sample[np.argsort(clusters.labels[sample], kind="stable")]
    labels, points = clusters.labels[sample], backend.take(query, sample)
    n_clusters, cells = len(clusters.centers), backend.stack([points, reference])
    weights = memberships(backend, lead, clusters, settings)
    sample_weights = backend.take(weights, sample)
    shape = calibrating.describe_shape(backend.to_host(points), labels) if settings.calibrate else None

    moved, calibration = points, None
    for round_number in range(settings.rounds):
        pairs = find_pairs(backend, moved, reference, settings)
        if settings.filter_pairs:
            pairs = without_outliers(backend, moved, reference, pairs, labels)
        pools = deal_pools(pairs, labels, n_clusters, len(reference), settings.pools)
        shifts = pooled_medians(backend, pools, cells)
        if shape is not None:
            medians = backend.to_host(shifts)
            calibration = calibrating.calibrate(
                medians, shape, pairs, labels, len(reference), round_number, calibration
            )
            shifts = backend.asarray(calibration.shifts)
        if round_number + 1 < settings.rounds:
            moved = backend.apply(points, sample_weights, shifts)

    per_neighbor = np.ceil(
        np.bincount(labels[pairs[:, 0]], minlength=n_clusters) / neighbor_count(len(query), settings)
    )
    enough = per_neighbor > settings.fewest_pairs * np.bincount(labels)
    if settings.fewest_pairs and not enough.all():
        absorbing = absorbing_clusters(backend, clusters, enough)
        clusters = regroup(backend, lead, absorbing[clusters.labels])
        weights = memberships(backend, lead, clusters, settings)
        pairs = pairs[enough[labels[pairs[:, 0]]]] if enough.any() else pairs
        pools = deal_pools(pairs, absorbing[labels], len(clusters.centers), len(reference), settings.pools)
        shifts = pooled_medians(backend, pools, cells)
    return Merge(sample, clusters, weights, pairs, pools, shifts, calibration)
