"""Whether a query and the reference share any cell type at all.

With none shared, all pairs are wrong in the same way, and their common difference passes for a batch effect. But
cells of one type vary along the same directions in every batch, and cells of different types do not.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.calibration import Calibration
from gpucorrect.methods.canek.pairing import Pairing
from gpucorrect.methods.canek.shape import TINY, Floats, Shape, normalized, ramp, squared_lengths, weighted_mean

# Shifts are in radii of the wider of the two batches. Pairs of numbers are the ends of a ramp.
HARMLESS_SHIFT, SUSPECT_SHIFT, GAP_BETWEEN_TYPES = 0.25, 0.6, 1.0
LIKENESS_NEEDED, MORE_PER_RADIUS, MOST_NEEDED = 0.25, 0.28, 0.68
"""The longer the shift, the more alike the paired cells must be."""
LESS_IF_POPULATIONS_AGREE, AGREEING_POPULATIONS = 0.25, (1.3, 2.5)
"""Several separate populations that all ask for one shift are unlikely to be all mistaken."""
CLEAR_LIKENESS, CLEAR_MARGIN, LONE_LIKENESS, CERTAIN_LIKENESS = 0.55, 0.06, 0.75, 0.85
RESEMBLANCE = 0.1, 0.2
SEVERAL_POPULATIONS = 1.25, 1.85
FEWEST_CELLS_TO_JUDGE = 20
STRUCTURE_ABOVE_NOISE = 2.5


class Overlap(IntEnum):
    """From the surest to the least sure."""

    SHARED = 0
    LIKELY = 1
    """Shared, but the shift is long and rests on one population."""
    UNCLEAR = 2
    """Corrected, though different cell types would look the same."""
    NONE = 3
    """Left where it is."""


class Structure(NamedTuple):
    """Each field has a row for each of several clouds of cells."""

    pattern: Floats
    """A covariance less its round part, which any two clouds share, as a vector."""
    variance: Floats
    noise: Floats
    """The squared size that the pattern would have by chance."""

    def size(self) -> Floats:
        """Allowing for the noise, so that small batches do not seem unlike everything."""
        square = squared_lengths(self.pattern)
        return np.sqrt(np.maximum(square - self.noise / 2, 0.7 * square) + TINY)


def structure(backend: Backend, points: Dense, weights: Floats | None = None) -> Structure:
    """A cloud for each row of `weights`. `points` are cells x dimensions, for all clouds or for each."""
    weights = normalized(np.ones((1, len(points))) if weights is None else weights)
    shares = backend.asarray(weights.astype(np.float32))
    scaled = points - weighted_mean(shares, points)
    scaled *= backend.xp.sqrt(shares)[:, :, None]
    covariance = backend.to_host(scaled.swapaxes(1, 2) @ scaled).astype(np.float64)
    variance, n_dims = np.linalg.trace(covariance), points.shape[-1]
    pattern = covariance.reshape(len(weights), -1)
    pattern[:, :: n_dims + 1] -= variance[:, None] / n_dims
    return Structure(pattern, variance, variance**2 * squared_lengths(weights))


class Layouts(NamedTuple):
    """How each query batch and the reference are laid out, each around its own mean. No pair is needed for it."""

    query: Structure
    reference: Structure
    resemblance: Floats
    """Near 0 if the query's populations differ along directions in which the reference does not vary."""
    same_types: Floats
    """From 0 to 1: whether several populations resemble the reference, which only shared cell types explain."""


def compare_layouts(pairing: Pairing, shape: Shape) -> Layouts:
    backend, sampled, shares = pairing.backend, pairing.sampled, shape.shares
    ours = structure(backend, sampled.stacked(backend, pairing.points), sampled.present)
    theirs = structure(backend, pairing.reference)
    offsets = normalized(shape.linked * shares[:, None] + TINY) @ shape.centers - weighted_mean(shares, shape.centers)
    several = ramp(shape.populations(shares), *SEVERAL_POPULATIONS)
    between = ((offsets.mT * shares[:, None]) @ offsets).reshape(len(shares), -1)
    between += (1 - several)[:, None] * ours.pattern  # a lone population has only its inner variation to compare
    resemblance = np.vecdot(between, theirs.pattern) / (np.sqrt(squared_lengths(between)) * theirs.size() + TINY)
    return Layouts(ours, theirs, resemblance, several * ramp(resemblance, *RESEMBLANCE))


def judge_overlap(pairing: Pairing, pairs: Indices, shape: Shape, layouts: Layouts, found: Calibration) -> Indices:
    """Each batch's `Overlap`."""
    wholes = layouts.query, layouts.reference
    widest = np.maximum(layouts.query.variance, layouts.reference.variance) + TINY
    shift = np.sqrt(squared_lengths(found.batch_shift[:, 0]) / widest)
    trusted = found.trust * shape.shares
    agreeing = ramp(trusted.sum(axis=1) * shape.populations(trusted), *AGREEING_POPULATIONS)
    in_doubt = (shift >= HARMLESS_SHIFT) & (layouts.same_types * agreeing <= 0.9)
    likeness = np.ones(len(shift))
    if in_doubt.any():
        likeness[in_doubt] = _likeness(pairing, pairs, found.trust[shape.runs.present], np.flatnonzero(in_doubt))

    needed = np.minimum(LIKENESS_NEEDED + MORE_PER_RADIUS * shift, MOST_NEEDED) - LESS_IF_POPULATIONS_AGREE * agreeing
    # Different types can vary alike, as cycling cells do. A shift as long as the gap between types needs more.
    bold = (shift > SUSPECT_SHIFT) & (agreeing < 0.5)
    lone_match = bold & (layouts.resemblance < RESEMBLANCE[0])
    clear = (likeness >= np.maximum(needed + CLEAR_MARGIN, CLEAR_LIKENESS)) & ~lone_match
    one_shared_type = (likeness >= LONE_LIKENESS) & (layouts.resemblance > 0)
    too_far = lone_match & (shift > GAP_BETWEEN_TYPES) & ~one_shared_type
    suspect = too_far | ((shift > SUSPECT_SHIFT) & (likeness < needed))
    # Batches too small or too featureless to compare are taken at their word.
    ours, theirs = (squared_lengths(whole.pattern) > STRUCTURE_ABOVE_NOISE * whole.noise for whole in wholes)
    judged = (ours | theirs) & (np.minimum(pairing.sampled.sizes, len(pairing.reference)) >= FEWEST_CELLS_TO_JUDGE)
    shared = clear | (likeness > CERTAIN_LIKENESS)
    return np.select(
        [shared & ~bold, shared, suspect & judged & (layouts.same_types < 0.5)],
        [Overlap.SHARED, Overlap.LIKELY, Overlap.NONE],
        Overlap.UNCLEAR,
    )


def _likeness(pairing: Pairing, pairs: Indices, trust: Floats, batches: Indices) -> Floats:
    """For each of `batches`, the correlation between the covariances of its trusted pairs' two ends."""
    backend, sampled, n_reference = pairing.backend, pairing.sampled, len(pairing.reference)
    queries, references = pairs.T
    weights = (trust[pairing.labels[queries]] + 0.01) / np.bincount(queries)[queries]
    of_queries = sampled.padded(np.bincount(queries, weights, len(pairing.sample)))
    of_references = np.bincount(sampled.batch[queries] * n_reference + references, weights, len(sampled) * n_reference)
    left = _weighted_structure(backend, pairing.points, sampled.rows[batches], of_queries[batches])
    # Small batches pair with little of the reference, so its paired cells come first and the rest are cut off.
    of_references = of_references.reshape(len(sampled), -1)[batches]
    paired = np.argsort(of_references == 0, kind="stable")[:, : np.count_nonzero(of_references, axis=1).max()]
    right = _weighted_structure(backend, pairing.reference, paired, np.take_along_axis(of_references, paired, 1))
    return np.vecdot(left.pattern, right.pattern) / (left.size() * right.size())


def _weighted_structure(backend: Backend, points: Dense, rows: Indices, weights: Floats) -> Structure:
    return structure(backend, backend.take(points, rows.ravel()).reshape(*rows.shape, -1), weights)
