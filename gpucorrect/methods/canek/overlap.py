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

# Shifts are in radii of the wider of the two batches.
HARMLESS_SHIFT = 0.25
SUSPECT_SHIFT = 0.6
LIKENESS_NEEDED, MORE_PER_RADIUS, MOST_NEEDED = 0.25, 0.28, 0.68
"""The longer the shift, the more alike the paired cells must be."""
LESS_IF_POPULATIONS_AGREE, AGREEING_POPULATIONS = 0.25, (1.5, 3.0)
"""Several separate populations that all ask for one shift are unlikely to be all mistaken."""
CLEAR_LIKENESS, CLEAR_MARGIN = 0.55, 0.06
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


def judge_overlap(
    backend: Backend, query: Dense, reference: Dense, pairs: Indices, labels: Indices, shape: Shape, found: Calibration
) -> Overlap:
    """`labels` are the query cells' clusters."""
    wholes = [structure(backend, points) for points in (query, reference)]
    shift = float(np.linalg.norm(found.batch_shift)) / max(whole.variance + TINY for whole in wholes) ** 0.5
    if shift < HARMLESS_SHIFT:
        return Overlap.SHARED
    queries = pairs[:, 0]
    weights = (found.trust[labels[queries]] + 0.01) / np.bincount(queries)[queries]
    left, right = (
        structure(backend, points, np.bincount(rows, weights, len(points)))
        for points, rows in zip((query, reference), pairs.T, strict=True)
    )
    likeness = np.vdot(left.pattern, right.pattern) / (left.size() * right.size())
    needed = min(LIKENESS_NEEDED + MORE_PER_RADIUS * shift, MOST_NEEDED)
    trusted = found.trust * shape.sizes / len(labels)
    populations = trusted.sum() ** 3 / (trusted @ (1 - shape.apart) @ trusted + TINY)
    needed -= LESS_IF_POPULATIONS_AGREE * ramp(populations, *AGREEING_POPULATIONS)
    if likeness >= max(needed + CLEAR_MARGIN, CLEAR_LIKENESS):
        return Overlap.SHARED
    # Batches too small or too featureless to compare are taken at their word.
    structured = any(np.vdot(whole.pattern, whole.pattern) > STRUCTURE_ABOVE_NOISE * whole.noise for whole in wholes)
    judged = structured and min(len(query), len(reference)) >= FEWEST_CELLS_TO_JUDGE
    return Overlap.NONE if judged and shift > SUSPECT_SHIFT and likeness < needed else Overlap.UNCLEAR
