"""How each query batch's sampled cells lie around their cluster centres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.clusters import averaging_matrix
from gpucorrect.methods.canek.runs import Runs

Floats = NDArray[Any]

TINY = 1e-20
PRIOR_CELLS = 10
"""A cluster's variances lean on the batch's as if these many cells had them."""
SEPARATED = 3.6, 5.1
"""Distances between centres, in standard deviations along the line between them. Halves of a normal cloud are 2.7
apart, and halves of an even band 3.5."""


@dataclass(frozen=True)
class Shape:
    """On the host, as batches x clusters. Clusters that only pad have no cells, and lie apart from all others."""

    runs: Runs
    sizes: Indices
    centers: Floats
    variances: Floats
    """In each dimension."""
    distances: Floats
    """To each other cluster."""
    apart: Floats
    """From each other cluster: 0 for parts of one population, rising to 1 where a gap lies between them."""
    linked: Floats
    """To each other cluster: 1 where a chain of clusters with no sure gap joins them, falling to 0."""
    spread: Floats
    """Batches x 1: root mean square distance of the centres from the batch's."""
    radius: Floats
    """The same, of the cells."""

    @property
    def shares(self) -> Floats:
        """Of the batch's cells."""
        return normalized(self.sizes)

    def populations(self, weights: Floats) -> Floats:
        """How many separate populations each batch's weighted clusters amount to. A small one counts in part."""
        votes = weights / np.sqrt(np.matvec(self.linked, weights) + TINY)
        return votes.sum(axis=1) ** 2 / (np.vecdot(votes, np.matvec(self.linked, votes)) + TINY)


def ramp(values: Floats | float, zero_at: float, one_at: float) -> Floats:
    return np.minimum(np.maximum((values - zero_at) / (one_at - zero_at), 0), 1)


def normalized(weights: Floats) -> Floats:
    return weights / weights.sum(axis=-1, keepdims=True)


def weighted_mean(shares: Floats, vectors: Floats) -> Floats:
    """Of each batch's vectors, as one row."""
    return shares[..., None, :] @ vectors


def squared_lengths(vectors: Floats) -> Floats:
    return np.vecdot(vectors, vectors)


def squared_distances(vectors: Floats) -> Floats:
    """Between the vectors of each batch."""
    products = vectors @ vectors.mT
    squares = np.linalg.diagonal(products)
    return np.maximum(squares[..., None] + squares[..., None, :] - 2 * products, 0)


def describe_shape(backend: Backend, points: Dense, cells: Runs, labels: Indices, runs: Runs) -> Shape:
    """`runs` holds each batch's clusters."""
    averaging = backend.asarray(averaging_matrix(labels, runs.offsets[-1]))
    means = backend.grouped_sums(averaging, points)
    residuals = points - backend.take(means, labels)
    directions = runs.stacked(backend, means)
    directions = directions - directions.mean(axis=1, keepdims=True)
    along = cells.unstacked(backend, cells.stacked(backend, residuals) @ directions.swapaxes(1, 2))
    own = backend.asarray(labels - runs.offsets[cells.batch])
    along = along - along[backend.xp.arange(len(labels)), own][:, None]
    centers, variances, widths = (
        runs.padded(backend.to_host(array).astype(np.float64))
        for array in (means, *(backend.grouped_sums(averaging, x * x) for x in (residuals, along)))
    )

    sizes = runs.padded(np.bincount(labels))
    pooled = weighted_mean(sizes / np.maximum(cells.sizes - runs.sizes, 1)[:, None], variances)
    pooled += 1e-6 * pooled.mean(axis=2, keepdims=True) + TINY
    variances = (sizes[..., None] * variances + PRIOR_CELLS * pooled) / (sizes[..., None] - 1 + PRIOR_CELLS)
    offsets = centers - weighted_mean(normalized(sizes), centers)
    squares, widths = squared_distances(offsets), (widths + widths.mT) / 2 + TINY
    present, others = runs.present[..., None] & runs.present[:, None], ~np.eye(sizes.shape[1], dtype=bool)
    apart = np.where(present, ramp(squares / np.sqrt(widths), *SEPARATED), others)
    beyond_chance = _separation_beyond_chance(squares, widths, variances, sizes)
    surely_apart = np.where(present, ramp(beyond_chance, *SEPARATED), others)
    spread = np.vecdot(normalized(sizes), squared_lengths(offsets))[:, None] + TINY
    distances, radius = np.sqrt(squares + TINY), np.sqrt(spread + pooled.sum(axis=2))
    return Shape(runs, sizes, centers, variances, distances, apart, _linked(surely_apart), np.sqrt(spread), radius)


def _separation_beyond_chance(squares: Floats, widths: Floats, variances: Floats, sizes: Indices) -> Floats:
    """The centres of a few cells lie apart by their errors alone, which would make one population pass for several."""
    errors, cells = variances.sum(axis=2) / np.maximum(sizes, 1), np.maximum(sizes[..., None] + sizes[:, None], 3)
    return (squares - errors[..., None] - errors[:, None]) / np.sqrt(widths * cells / (cells - 2))


def _linked(apart: Floats) -> Floats:
    """One minus the widest gap on the best chain between each two clusters."""
    for middle in range(apart.shape[1]):
        apart = np.minimum(apart, np.maximum(apart[:, :, middle, None], apart[:, None, middle]))
    return 1 - apart
