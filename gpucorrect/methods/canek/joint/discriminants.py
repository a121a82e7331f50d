"""With known types, the directions that tell them apart count for more in the corrected embedding.

It is one linear map of all cells, so a cell's own label never places it, and a wrong one does it no harm.
"""

import numpy as np
from scipy.linalg import eigh

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.common.geometry import TINY, Floats

MOST_LABELLED = 20_000
HALF_WEIGHT_CELLS = 10
"""Types with many more labelled cells than this count equally."""
HALF_SEPARATION = 0.05
"""Variance between types over that within them, at which a direction gets half of the gain."""
GAIN = 3
"""In squared length, so that a direction is stretched to at most twice."""


def discriminant_stretch(backend: Backend, points: Dense, rows: Indices, labels: Indices, share: float) -> Floats:
    """A symmetric dimensions x dimensions map that keeps the total variance. Any head of `rows` is a fair sample."""
    rows = rows[labels[rows] >= 0][:MOST_LABELLED]
    _, types, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    identity = np.eye(points.shape[1])
    if len(sizes) < 2 or len(rows) == len(sizes):
        return identity
    cells = backend.to_host(backend.take(points, rows)).astype(np.float64)
    means = np.add.reduceat(cells[np.argsort(types, kind="stable")], sizes.cumsum() - sizes) / sizes[:, None]
    residuals, weights = cells - means[types], sizes / (sizes + HALF_WEIGHT_CELLS)
    within, weights = residuals.T @ residuals / (len(rows) - len(sizes)), weights / weights.sum()
    means -= weights @ means
    between = (weights * means.T) @ means - within * (weights * (1 - weights) / sizes).sum()
    ridge = np.trace(within + 1e-6 * between) / len(identity) + TINY
    separations, directions = eigh(between, within + ridge * identity)
    separations = separations.clip(0)
    gains = share * GAIN * separations / (separations + HALF_SEPARATION)
    directions /= np.linalg.norm(directions, axis=0)
    metric = identity + (gains * directions) @ directions.T
    values, axes = np.linalg.eigh(metric)
    total = np.cov(cells.T).reshape(identity.shape) + TINY * identity
    return (np.sqrt(values * np.trace(total) / (metric * total).sum()) * axes) @ axes.T
