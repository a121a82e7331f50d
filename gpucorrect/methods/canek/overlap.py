"""Whether a query and the reference share any cell type at all.

With none shared, all pairs are wrong in the same way, and their common difference passes for a batch effect. But
cells of one type vary along the same directions in every batch, and cells of different types do not.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.calibration import Calibration
from gpucorrect.methods.canek.shape import TINY, Floats, Shape, ramp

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


class Overlap(Enum):
    SHARED = "shared"
    UNCLEAR = "unclear"
    """Corrected, though different cell types would look the same."""
    NONE = "none"
    """Left where it is."""


class Structure(NamedTuple):
    pattern: Floats
    """A covariance less its round part, which any two clouds share."""
    variance: float
    noise: float
    """The squared size that the pattern would have by chance."""

    def size(self) -> float:
        """Allowing for the noise, so that small batches do not seem unlike everything."""
        square = float(np.vdot(self.pattern, self.pattern))
        return (max(square - self.noise / 2, 0.7 * square) + TINY) ** 0.5


def structure(backend: Backend, points: Dense, weights: Floats | None = None) -> Structure:
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    shares = backend.asarray(weights.astype(np.float32))
    centered = points - shares @ points
    covariance = backend.to_host((centered * shares[:, None]).T @ centered).astype(np.float64)
    variance, n_dims = float(np.trace(covariance)), len(covariance)
    return Structure(covariance - variance / n_dims * np.eye(n_dims), variance, variance**2 * float(weights @ weights))


class Layouts(NamedTuple):
    """How two batches are laid out, each around its own mean. No pair is needed for it."""

    query: Structure
    reference: Structure
    resemblance: float
    """Near 0 if the query's populations differ along directions in which the reference does not vary."""
    same_types: float
    """From 0 to 1: whether several populations resemble the reference, which only shared cell types explain."""


def compare_layouts(backend: Backend, query: Dense, reference: Dense, shape: Shape) -> Layouts:
    ours, theirs = structure(backend, query), structure(backend, reference)
    shares = shape.sizes / len(query)
    kin = shape.linked * shares
    offsets = kin @ shape.centers / kin.sum(axis=1, keepdims=True) - shares @ shape.centers
    several = ramp(shape.populations(shares), *SEVERAL_POPULATIONS)
    # A lone population has only its inner variation to compare.
    between = (offsets.T * shares) @ offsets + (1 - several) * ours.pattern
    resemblance = float(np.vdot(between, theirs.pattern) / (np.linalg.norm(between) * theirs.size() + TINY))
    return Layouts(ours, theirs, resemblance, float(several * ramp(resemblance, *RESEMBLANCE)))


def judge_overlap(
    backend: Backend, cells: Dense, pairs: Indices, labels: Indices, shape: Shape, layouts: Layouts, found: Calibration
) -> Overlap:
    """`cells` are the query's, whose clusters are `labels`, and then the reference's."""
    wholes = layouts.query, layouts.reference
    shift = float(np.linalg.norm(found.batch_shift)) / max(whole.variance + TINY for whole in wholes) ** 0.5
    trusted = found.trust * shape.sizes / len(labels)
    agreeing = ramp(trusted.sum() * shape.populations(trusted), *AGREEING_POPULATIONS)
    if shift < HARMLESS_SHIFT:
        return Overlap.SHARED
    likeness = _likeness(backend, cells[: len(labels)], cells[len(labels) :], pairs, found.trust[labels])
    needed = min(LIKENESS_NEEDED + MORE_PER_RADIUS * shift, MOST_NEEDED)
    needed -= LESS_IF_POPULATIONS_AGREE * agreeing
    # Different types can vary alike, as cycling cells do. A shift as long as the gap between types needs more.
    lone_match = layouts.resemblance < RESEMBLANCE[0] and shift > SUSPECT_SHIFT and agreeing < 0.5
    clear = likeness >= max(needed + CLEAR_MARGIN, CLEAR_LIKENESS) and not lone_match
    if clear or likeness > CERTAIN_LIKENESS or layouts.same_types * agreeing > 0.9:
        return Overlap.SHARED
    one_shared_type = likeness >= LONE_LIKENESS and layouts.resemblance > 0
    too_far = lone_match and shift > GAP_BETWEEN_TYPES and not one_shared_type
    suspect = too_far or (shift > SUSPECT_SHIFT and likeness < needed)
    # Batches too small or too featureless to compare are taken at their word.
    structured = any(np.vdot(whole.pattern, whole.pattern) > STRUCTURE_ABOVE_NOISE * whole.noise for whole in wholes)
    judged = structured and min(len(labels), len(cells) - len(labels)) >= FEWEST_CELLS_TO_JUDGE
    return Overlap.NONE if suspect and judged and layouts.same_types < 0.5 else Overlap.UNCLEAR


def _likeness(backend: Backend, query: Dense, reference: Dense, pairs: Indices, trust: Floats) -> float:
    """The correlation between the covariances of the trusted pairs' two ends."""
    queries = pairs[:, 0]
    weights = (trust[queries] + 0.01) / np.bincount(queries)[queries]
    left, right = (
        structure(backend, points, np.bincount(rows, weights, len(points)))
        for points, rows in zip((query, reference), pairs.T, strict=True)
    )
    return float(np.vdot(left.pattern, right.pattern) / (left.size() * right.size()))
