"""Whether a query and the reference share any cell type at all.

With none shared, all pairs are wrong in the same way, and their common difference passes for a batch effect. But
cells of one type vary along the same directions in every batch, and cells of different types do not.
"""

from enum import Enum

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.shape import TINY, Floats

# Shifts are in radii of the wider of the two batches.
HARMLESS_SHIFT = 0.25
SUSPECT_SHIFT = 0.6
LIKENESS_NEEDED, MORE_PER_RADIUS, MOST_NEEDED = 0.25, 0.17, 0.7
"""The longer the shift, the more alike the paired cells must be."""
CLEAR_LIKENESS = 0.55
FEWEST_CELLS_TO_JUDGE = 20
STRUCTURE_ABOVE_NOISE = 2.5


class Overlap(Enum):
    SHARED = "shared"
    UNCLEAR = "unclear"
    """Corrected, though different cell types would look the same."""
    NONE = "none"
    """Left where it is."""


def judge_overlap(
    backend: Backend, query: Dense, reference: Dense, pairs: Indices, trust: Floats, shift: float
) -> Overlap:
    """`trust` is that of each query cell's cluster, and `shift` the length of the batch-wide vector."""
    wholes = [_covariance(backend, points, np.ones(len(points))) for points in (query, reference)]
    shift /= max(np.trace(covariance) + TINY for covariance, _ in wholes) ** 0.5
    if shift < HARMLESS_SHIFT:
        return Overlap.SHARED
    queries = pairs[:, 0]
    weights = (trust[queries] + 0.01) / np.bincount(queries)[queries]
    (left, left_noise), (right, right_noise) = (
        _structure(*_covariance(backend, points, np.bincount(rows, weights, len(points))))
        for points, rows in zip((query, reference), pairs.T, strict=True)
    )
    likeness = np.vdot(left, right) / np.sqrt(_signal(left, left_noise) * _signal(right, right_noise))
    needed = min(LIKENESS_NEEDED + MORE_PER_RADIUS * shift, MOST_NEEDED)
    if likeness >= max(needed, CLEAR_LIKENESS):
        return Overlap.SHARED
    # Batches too small or too featureless to compare are taken at their word.
    structured = any(
        np.vdot(part, part) > STRUCTURE_ABOVE_NOISE * noise for part, noise in (_structure(*whole) for whole in wholes)
    )
    judged = structured and min(len(query), len(reference)) >= FEWEST_CELLS_TO_JUDGE
    return Overlap.NONE if judged and shift > SUSPECT_SHIFT and likeness < needed else Overlap.UNCLEAR


def _covariance(backend: Backend, points: Dense, weights: Floats) -> tuple[Floats, float]:
    """The weighted covariance, and the inverse of the number of cells that the weights amount to."""
    weights = weights / weights.sum()
    shares = backend.asarray(weights.astype(np.float32))
    centered = points - shares @ points
    return backend.to_host((centered * shares[:, None]).T @ centered).astype(np.float64), float(weights @ weights)


def _structure(covariance: Floats, inverse_size: float) -> tuple[Floats, float]:
    """The covariance less its round part, which any two clouds share, and the squared size that noise gives it."""
    total = np.trace(covariance)
    return covariance - total / len(covariance) * np.eye(len(covariance)), total**2 * inverse_size


def _signal(structure: Floats, noise: float) -> float:
    size = float(np.vdot(structure, structure))
    return max(size - noise / 2, 0.7 * size) + TINY
