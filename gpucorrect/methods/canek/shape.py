"""How a query batch's sampled cells lie around their cluster centres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.clusters import averaging_matrix

Floats = NDArray[Any]

TINY = 1e-20
PRIOR_CELLS = 10
"""A cluster's variances lean on the batch's as if these many cells had them."""
SEPARATED = 3.6, 5.1
"""Distances between centres, in standard deviations along the line between them. Halves of a normal cloud are 2.7
apart, and halves of an even band 3.5."""


@dataclass(frozen=True)
class Shape:
    """On the host, with a row for each cluster."""

    sizes: Indices
    centers: Floats
    variances: Floats
    """In each dimension."""
    distances: Floats
    """Clusters x clusters."""
    apart: Floats
    """Clusters x clusters: 0 for parts of one population, rising to 1 where a gap lies between them."""
    linked: Floats
    """Clusters x clusters: 1 where a chain of clusters with no gap joins them, falling to 0."""
    spread: float
    """Root mean square distance of the centres from the batch's."""
    radius: float
    """The same, of the cells."""

    def populations(self, weights: Floats) -> float:
        """How many separate populations the weighted clusters amount to. A small one counts for part of one."""
        votes = weights / np.sqrt(self.linked @ weights + TINY)
        return float(votes.sum() ** 2 / (votes @ self.linked @ votes + TINY))


def ramp(values: Floats | float, zero_at: float, one_at: float) -> Floats:
    return np.minimum(np.maximum((values - zero_at) / (one_at - zero_at), 0), 1)


def squared_lengths(vectors: Floats) -> Floats:
    return np.vecdot(vectors, vectors)


def squared_distances(vectors: Floats) -> Floats:
    products = vectors @ vectors.T
    return np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)


def describe_shape(backend: Backend, points: Dense, labels: Indices) -> Shape:
    sizes = np.bincount(labels)
    averaging = backend.asarray(averaging_matrix(labels, len(sizes)))
    means = backend.grouped_sums(averaging, points)
    residuals = points - backend.take(means, labels)
    along = residuals @ (means - means.mean(axis=0)).T
    along = along - along[backend.xp.arange(len(labels)), backend.asarray(labels)][:, None]
    centers, variances, widths = (
        backend.to_host(array).astype(np.float64)
        for array in (means, *(backend.grouped_sums(averaging, x * x) for x in (residuals, along)))
    )

    pooled = sizes @ variances / max(len(labels) - len(sizes), 1)
    pooled += 1e-6 * pooled.mean() + TINY
    variances = (sizes[:, None] * variances + PRIOR_CELLS * pooled) / (sizes[:, None] - 1 + PRIOR_CELLS)
    offsets = centers - sizes @ centers / len(labels)
    squares = squared_distances(offsets)
    np.fill_diagonal(squares, 0)
    separation = squares / np.sqrt((widths + widths.T) / 2 + TINY)
    spread = float(sizes @ squared_lengths(offsets) / len(labels)) + TINY
    distances = np.sqrt(squares + TINY)
    apart = ramp(separation, *SEPARATED)
    return Shape(
        sizes, centers, variances, distances, apart, _linked(apart), spread**0.5, (spread + pooled.sum()) ** 0.5
    )


def _linked(apart: Floats) -> Floats:
    """One minus the widest gap on the best chain between each two clusters."""
    for middle in range(len(apart)):
        apart = np.minimum(apart, np.maximum(apart[:, middle, None], apart[middle]))
    return 1 - apart
