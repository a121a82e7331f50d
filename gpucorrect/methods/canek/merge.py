"""One merge: cluster the query, pair it with the reference, and estimate each cluster's vector."""

from dataclasses import dataclass, replace

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.calibration import Calibration, calibrate
from gpucorrect.methods.canek.clusters import (
    Clusters,
    absorbing_clusters,
    find_clusters,
    leading,
    memberships,
    regroup,
)
from gpucorrect.methods.canek.overlap import Overlap, compare_layouts, judge_overlap
from gpucorrect.methods.canek.pairs import find_pairs, neighbor_count, without_outliers
from gpucorrect.methods.canek.pools import Pools, deal_pools, pooled_medians
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.settling import settling_steps
from gpucorrect.methods.canek.shape import Floats, describe_shape, squared_lengths
from gpucorrect.methods.canek.sketch import sample_size, sketch

MOST_CLUSTERED = 20_000
"""A shared-neighbour graph has about 200 edges a cell."""
CONVERGED = 0.1
"""Rounds end once one changes the vectors by less than this share of their squared standard errors."""


@dataclass(frozen=True)
class Merge:
    sample: Indices
    """The query cells that were offered for pairing, cluster by cluster."""
    clusters: Clusters
    weights: Sparse
    """Query cells x clusters."""
    pairs: Indices
    """Of the last round: places in `sample`, and reference rows."""
    pools: Pools
    """Columns are the cells of `sample`, then the reference."""
    shifts: Dense
    """Clusters x dimensions."""
    calibration: Calibration | None = None
    overlap: Overlap = Overlap.SHARED


def merge(backend: Backend, query: Dense, reference: Dense, settings: Settings) -> Merge:
    """The rows of `query` are in random order."""
    sample = sketch(backend, query, sample_size(len(query))) if settings.sketch else np.arange(len(query))
    lead = leading(backend, query, settings.cluster_dims)
    clusters = find_clusters(backend, lead, sample[:MOST_CLUSTERED], settings)
    sample = sample[np.argsort(clusters.labels[sample], kind="stable")]
    weights = memberships(backend, lead, clusters, settings)
    cells = backend.stack([backend.take(query, sample), reference])
    points = cells[: len(sample)]
    found = _pair_in_rounds(backend, cells, points, sample, clusters, weights, settings)
    if not settings.calibrate:
        return _without_thin_clusters(backend, lead, cells, found, settings)
    if found.overlap is not Overlap.SHARED:
        # A batch effect larger than the gaps between types misleads the first pairs, so start again from equal means.
        start = points + (reference.mean(axis=0) - points.mean(axis=0))
        again = _pair_in_rounds(backend, cells, start, sample, clusters, weights, settings)
        found = again if again.overlap is Overlap.SHARED else found
    return _concluded(backend, query, reference, found)


def _pair_in_rounds(
    backend: Backend,
    cells: Dense,
    moved: Dense,
    sample: Indices,
    clusters: Clusters,
    weights: Sparse,
    settings: Settings,
) -> Merge:
    """First pairs lie on the facing sides of the two clouds, so each round pairs again from the corrected places.

    `cells` are the sample and then the reference, and `moved` is where the sample starts.
    """
    points, reference, labels = cells[: len(sample)], cells[len(sample) :], clusters.labels[sample]
    shape = describe_shape(backend, points, labels) if settings.calibrate else None
    layouts = None if shape is None else compare_layouts(backend, points, reference, shape)
    sample_weights, calibration = backend.take(weights, sample), None
    step: Floats | None = None
    for done in range(1, settings.rounds + 1):
        rough = done == 1 and settings.rounds > 1
        pairs = find_pairs(backend, moved, reference, settings, done)
        if settings.filter_pairs:
            pairs = without_outliers(backend, moved, reference, pairs, labels)
        pools = deal_pools(pairs, labels, len(clusters.centers), len(reference), settings.pools)
        shifts = pooled_medians(backend, pools, cells)
        if shape is not None and layouts is not None:
            calibration, before = (
                calibrate(backend.to_host(shifts), shape, pairs, labels, len(reference), layouts.same_types),
                step,
            )
            # Until the batch as a whole is in place, a cluster's pairs say little about the cluster.
            step = calibration.batch_shift + calibration.departures * (not rough)
            shifts = backend.asarray(step.astype(np.float32))
            if before is not None and shape.sizes @ squared_lengths(step - before) < CONVERGED * calibration.noise:
                break
        if done < settings.rounds:
            moved = backend.apply(points, sample_weights, shifts)
    overlap = Overlap.SHARED
    if shape is not None and layouts is not None and calibration is not None:
        overlap = judge_overlap(backend, cells, pairs, labels, shape, layouts, calibration)
    return Merge(sample, clusters, weights, pairs, pools, shifts, calibration, overlap)


def _concluded(backend: Backend, query: Dense, reference: Dense, found: Merge) -> Merge:
    """Leave the batch alone if it shares nothing with the reference; otherwise let its clusters settle."""
    calibration = found.calibration
    assert calibration is not None
    if found.overlap is Overlap.NONE:
        distrusted = replace(calibration, trust=0 * calibration.trust, fallback=0 * calibration.fallback)
        return replace(found, shifts=0 * found.shifts, calibration=distrusted)
    steps = settling_steps(backend, backend.apply(query, found.weights, found.shifts), found.clusters.labels, reference)
    steps = steps * calibration.evidence * calibration.trust[:, None]
    return replace(found, shifts=found.shifts + backend.asarray(steps.astype(np.float32)))


def _without_thin_clusters(backend: Backend, lead: Dense, cells: Dense, found: Merge, settings: Settings) -> Merge:
    """A cluster with too few pairs joins its nearest neighbour on the tree, and the tree is built again."""
    labels = found.clusters.labels[found.sample]
    of_pairs, sizes = labels[found.pairs[:, 0]], np.bincount(labels)
    per_neighbor = np.ceil(np.bincount(of_pairs, minlength=len(sizes)) / neighbor_count(len(lead), settings))
    enough = per_neighbor > settings.fewest_pairs * sizes
    if enough.all():
        return found
    absorbing = absorbing_clusters(backend, found.clusters, enough)
    clusters = regroup(backend, lead, absorbing[found.clusters.labels])
    pairs = found.pairs[enough[of_pairs]] if enough.any() else found.pairs
    pools = deal_pools(pairs, absorbing[labels], len(clusters.centers), len(cells) - len(labels), settings.pools)
    weights = memberships(backend, lead, clusters, settings)
    return Merge(found.sample, clusters, weights, pairs, pools, pooled_medians(backend, pools, cells))
