"""k-means on a sample of cells, and the adjusted Rand index of its clusters."""

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Indices
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.silhouettes import one_hot

MOST_STEPS = 100
SETTLED_SHARE = 1e-3
"""Lloyd's steps end when no more than this share of the cells changes cluster."""


def kmeans(points: Scores, k: int, rng: np.random.Generator) -> Indices:
    """One run of Lloyd's algorithm from greedy k-means++ seeds."""
    points = points - points.mean(axis=0)
    centers, clusters = _seeds(points, k, rng), np.full(len(points), -1)
    for _ in range(MOST_STEPS):
        previous, clusters = clusters, _excess(points, centers).argmin(axis=0)
        if (previous != clusters).mean() <= SETTLED_SHARE:
            break
        sizes = np.bincount(clusters)
        filled = np.flatnonzero(sizes)
        centers[filled] = (one_hot(clusters).T @ points)[filled] / sizes[filled, None]
    return clusters


def adjusted_rand(first: Indices, second: Indices) -> float:
    table = sp.csr_array((np.ones(len(first)), (first, second)))
    both, in_first, in_second, everything = (
        float((sizes * (sizes - 1)).sum()) for sizes in (table.data, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    expected = in_first * in_second / max(everything, 1)
    room = (in_first + in_second) / 2 - expected
    return (both - expected) / room if room else 1.0


def _excess(points: Scores, centers: Scores) -> Scores:
    """Centres x points: squared distances, less each point's own squared length."""
    return (-2 * centers) @ points.T + (centers**2).sum(axis=1, keepdims=True)


def _seeds(points: Scores, k: int, rng: np.random.Generator) -> Scores:
    squares = (points**2).sum(axis=1)
    nearest, chosen = np.full(len(points), np.inf, points.dtype), []
    candidates = rng.integers(len(points), size=1)
    for _ in range(k):
        options = np.clip(_excess(points, points[candidates]) + squares, 0, nearest)
        best = options.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = options[best]
        ladder = nearest.cumsum(dtype=np.float64)
        candidates = np.searchsorted(ladder, rng.random(2 + int(np.log(k))) * ladder[-1])
    return points[chosen]
