"""Merging: cluster each query batch, pair it with the reference, and estimate each cluster's vector.

Several batches can be merged at once. Each is paired with the reference alone.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.calibration import Calibration, calibrate
from gpucorrect.methods.canek.clusters import absorbing_clusters, leading, memberships, regroup
from gpucorrect.methods.canek.overlap import Layouts, Overlap, compare_layouts, judge_overlap
from gpucorrect.methods.canek.pairing import Observation, Pairing, PairsByBatch, prepare
from gpucorrect.methods.canek.pairs import neighbor_count
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.settling import settling_steps
from gpucorrect.methods.canek.shape import Floats, Shape, describe_shape, squared_lengths

CONVERGED = 0.1
"""A batch's rounds end once one changes its vectors by less than this share of their squared standard errors."""


@dataclass(frozen=True)
class Merge:
    batches: Runs
    """Each batch's cells."""
    pairing: Pairing
    seen: Observation
    """Of the last round."""
    shifts: Dense
    """Clusters x dimensions."""
    overlap: Indices
    """Each batch's `Overlap`."""
    shape: Shape | None = None
    calibration: Calibration | None = None

    def doubt(self, batch: int) -> tuple[int, float]:
        """Sorts the surest match first: of two with equal overlap, the one that asks for the shorter shift."""
        assert self.calibration is not None
        return self.overlap[batch], float(np.linalg.norm(self.calibration.batch_shift[batch]))


class _Outcome(NamedTuple):
    pairs: PairsByBatch
    seen: Observation
    found: Calibration


def merge(
    backend: Backend, query: Dense, batches: Runs, reference: Dense, settings: Settings, precedent: float = 0
) -> Merge:
    """Each batch's rows of `query` are in random order."""
    pairing = prepare(backend, query, batches, reference, settings, precedent)
    return (_calibrated if settings.calibrate else _as_observed)(pairing, query, batches)


def _as_observed(pairing: Pairing, query: Dense, batches: Runs) -> Merge:
    """One batch's medians as they are. A cluster with too few pairs joins its nearest neighbour on the tree."""
    backend, settings, seen = pairing.backend, pairing.settings, pairing.observe(pairing.pair(pairing.points, [0]))
    of_pairs, sizes = pairing.labels[seen.pairs[:, 0]], np.bincount(pairing.labels)
    per_neighbor = np.ceil(np.bincount(of_pairs, minlength=len(sizes)) / neighbor_count(len(query), settings))
    enough = per_neighbor > settings.fewest_pairs * sizes
    if not enough.all():
        lead = leading(backend, query, settings.cluster_dims)
        absorbing = absorbing_clusters(backend, pairing.clusters, enough)
        clusters = regroup(backend, lead, absorbing[pairing.clusters.labels])
        pairing = replace(pairing, clusters=clusters, weights=memberships(backend, lead, clusters, settings))
        seen = pairing.observe({0: seen.pairs[enough[of_pairs]] if enough.any() else seen.pairs})
    return Merge(batches, pairing, seen, seen.medians, np.array([Overlap.SHARED]))


def _calibrated(pairing: Pairing, query: Dense, batches: Runs) -> Merge:
    backend, runs = pairing.backend, pairing.clusters.runs
    shape = describe_shape(backend, pairing.points, pairing.sampled, pairing.labels, runs)
    (_, seen, found), overlap = _match(pairing, shape)

    corrected = (overlap != Overlap.NONE)[:, None]
    found = replace(found, trust=corrected * found.trust, fallback=corrected[..., None] * found.fallback)
    shifts = _on_device(pairing, corrected[..., None] * (found.batch_shift + found.departures))
    moved = backend.apply(query, pairing.weights, shifts)
    steps = runs.padded(settling_steps(backend, moved, batches, pairing.clusters, pairing.reference))
    shifts = shifts + _on_device(pairing, (found.evidence[:, None] * found.trust)[..., None] * steps)
    return Merge(batches, pairing, seen, shifts, overlap, shape, found)


def _match(pairing: Pairing, shape: Shape) -> tuple[_Outcome, Indices]:
    """The final pairs with what they show, and each batch's `Overlap`."""
    backend, layouts = pairing.backend, compare_layouts(pairing, shape)
    first = _pair_in_rounds(pairing, shape, layouts, pairing.points, np.ones(len(shape.runs), bool), {})
    overlap = judge_overlap(pairing, first.seen.pairs, shape, layouts, first.found)
    if not (doubted := overlap >= Overlap.UNCLEAR).any():
        return first, overlap

    # A batch effect larger than the gaps between types misleads the first pairs, so start again from equal means.
    means = backend.asarray(np.vecmat(shape.shares, shape.centers).astype(np.float32))
    leveled = pairing.points + backend.take(pairing.reference.mean(axis=0) - means, pairing.sampled.batch)
    again = _pair_in_rounds(pairing, shape, layouts, leveled, doubted, first.pairs)
    second = judge_overlap(pairing, again.seen.pairs, shape, layouts, again.found)
    if not (better := doubted & (second < Overlap.UNCLEAR)).any():
        return first, overlap
    pairs = {batch: (again if is_better else first).pairs[batch] for batch, is_better in enumerate(better)}
    return _outcome(pairing, shape, layouts, pairs), np.where(better, second, overlap)


def _pair_in_rounds(
    pairing: Pairing, shape: Shape, layouts: Layouts, moved: Dense, unsettled: NDArray[np.bool_], pairs: PairsByBatch
) -> _Outcome:
    """First pairs lie on the facing sides of the two clouds, so each round pairs again from the corrected places.

    Batches that are settled keep their `pairs`.
    """
    backend = pairing.backend
    weights, before = backend.take(pairing.weights, pairing.sample), np.zeros_like(shape.centers)
    for done in range(1, pairing.settings.rounds + 1):
        pairs = pairs | pairing.pair(moved, np.flatnonzero(unsettled).tolist(), done)
        outcome = _outcome(pairing, shape, layouts, pairs)
        # Until the batch as a whole is in place, a cluster's pairs say little about the cluster.
        shifts = outcome.found.batch_shift + outcome.found.departures * (done > 1)
        change = np.vecdot(shape.sizes, squared_lengths(shifts - before))
        unsettled = unsettled & ((done == 1) | (change >= CONVERGED * outcome.found.noise))
        if not unsettled.any():
            break
        moved, before = backend.apply(pairing.points, weights, _on_device(pairing, shifts)), shifts
    return outcome


def _outcome(pairing: Pairing, shape: Shape, layouts: Layouts, pairs: PairsByBatch) -> _Outcome:
    seen = pairing.observe(pairs)
    medians, n_reference = pairing.backend.to_host(seen.medians), len(pairing.reference)
    found = calibrate(medians, shape, seen.pairs, pairing.labels, n_reference, layouts.same_types, pairing.precedent)
    return _Outcome(pairs, seen, found)


def _on_device(pairing: Pairing, vectors: Floats) -> Dense:
    """From batches x clusters x dimensions, with padding, to clusters x dimensions."""
    return pairing.backend.asarray(vectors[pairing.clusters.runs.present].astype(np.float32))
