"""One merge: cluster the query, pair it with the reference, and estimate each cluster's vector."""

from dataclasses import dataclass, replace

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.calibration import Calibration, calibrate
from gpucorrect.methods.canek.clusters import Clusters, absorbing_clusters, leading, memberships, regroup
from gpucorrect.methods.canek.overlap import Layouts, Overlap, compare_layouts, judge_overlap
from gpucorrect.methods.canek.pairing import Observation, Pairing, prepare
from gpucorrect.methods.canek.pairs import neighbor_count
from gpucorrect.methods.canek.pools import Pools
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.settling import settling_steps
from gpucorrect.methods.canek.shape import Floats, Shape, describe_shape, squared_lengths

CONVERGED = 0.1
"""Rounds end once one changes the vectors by less than this share of their squared standard errors."""


@dataclass(frozen=True)
class Merge:
    """See `Pairing` and, of the last round, `Observation`."""

    sample: Indices
    clusters: Clusters
    weights: Sparse
    pairs: Indices
    pools: Pools
    shifts: Dense
    """Clusters x dimensions."""
    calibration: Calibration | None = None
    overlap: Overlap = Overlap.SHARED


def merge(backend: Backend, query: Dense, reference: Dense, settings: Settings) -> Merge:
    """The rows of `query` are in random order."""
    pairing = prepare(backend, query, reference, settings)
    return _calibrated(pairing, query) if settings.calibrate else _as_observed(pairing, query)


def _as_observed(pairing: Pairing, query: Dense) -> Merge:
    """The medians as they are. A cluster with too few pairs joins its nearest neighbour on the tree."""
    backend, settings, seen = pairing.backend, pairing.settings, pairing.observe(pairing.points)
    of_pairs, sizes = pairing.labels[seen.pairs[:, 0]], np.bincount(pairing.labels)
    per_neighbor = np.ceil(np.bincount(of_pairs, minlength=len(sizes)) / neighbor_count(len(query), settings))
    enough = per_neighbor > settings.fewest_pairs * sizes
    if not enough.all():
        lead = leading(backend, query, settings.cluster_dims)
        absorbing = absorbing_clusters(backend, pairing.clusters, enough)
        clusters = regroup(backend, lead, absorbing[pairing.clusters.labels])
        pairing = replace(pairing, clusters=clusters, weights=memberships(backend, lead, clusters, settings))
        seen = pairing.pool(seen.pairs[enough[of_pairs]] if enough.any() else seen.pairs)
    return _result(pairing, seen)


def _calibrated(pairing: Pairing, query: Dense) -> Merge:
    backend, points, reference = pairing.backend, pairing.points, pairing.reference
    shape = describe_shape(backend, points, pairing.labels)
    layouts = compare_layouts(backend, points, reference, shape)
    seen, found, overlap = _pair_in_rounds(pairing, shape, layouts, points)
    if overlap is not Overlap.SHARED:
        # A batch effect larger than the gaps between types misleads the first pairs, so start again from equal means.
        again = _pair_in_rounds(pairing, shape, layouts, points + (reference.mean(axis=0) - points.mean(axis=0)))
        if again[-1] is Overlap.SHARED:
            seen, found, overlap = again

    shifts = _on_device(backend, found.batch_shift + found.departures)
    if overlap is Overlap.NONE:
        shifts, found = 0 * shifts, replace(found, trust=0 * found.trust, fallback=0 * found.fallback)
    else:
        moved = backend.apply(query, pairing.weights, shifts)
        steps = settling_steps(backend, moved, pairing.clusters.labels, reference)
        shifts = shifts + _on_device(backend, steps * found.evidence * found.trust[:, None])
    return replace(_result(pairing, seen), shifts=shifts, calibration=found, overlap=overlap)


def _pair_in_rounds(
    pairing: Pairing, shape: Shape, layouts: Layouts, moved: Dense
) -> tuple[Observation, Calibration, Overlap]:
    """First pairs lie on the facing sides of the two clouds, so each round pairs again from the corrected places."""
    backend, labels, n_reference = pairing.backend, pairing.labels, len(pairing.reference)
    weights, before = backend.take(pairing.weights, pairing.sample), np.zeros_like(shape.centers)
    for done in range(1, pairing.settings.rounds + 1):
        seen = pairing.observe(moved, done)
        found = calibrate(backend.to_host(seen.medians), shape, seen.pairs, labels, n_reference, layouts.same_types)
        # Until the batch as a whole is in place, a cluster's pairs say little about the cluster.
        shifts = found.batch_shift + found.departures * (done > 1)
        if done > 1 and shape.sizes @ squared_lengths(shifts - before) < CONVERGED * found.noise:
            break
        moved, before = backend.apply(pairing.points, weights, _on_device(backend, shifts)), shifts
    return seen, found, judge_overlap(backend, pairing.cells, seen.pairs, labels, shape, layouts, found)


def _on_device(backend: Backend, vectors: Floats) -> Dense:
    return backend.asarray(vectors.astype(np.float32))


def _result(pairing: Pairing, seen: Observation) -> Merge:
    return Merge(pairing.sample, pairing.clusters, pairing.weights, *seen)
