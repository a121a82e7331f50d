"""The edges that a spanning tree chooses from, and the layout of fuzzy weights along it, for every backend."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from gpucorrect.backends.protocol import Indices


def complete_graphs(centers: NDArray[np.float32], offsets: Indices) -> tuple[Indices, NDArray[np.float64]]:
    """Every edge inside a segment, lower end first and in ascending order, and its length."""
    rows = np.arange(len(centers))
    n_later = np.repeat(offsets[1:], np.diff(offsets)) - rows - 1
    tails = np.repeat(rows, n_later)
    heads = tails + 1 + np.arange(len(tails)) - (n_later.cumsum() - n_later)[tails]
    return np.column_stack([tails, heads]), np.concatenate([pdist(centers[a:b]) for a, b in pairwise(offsets)])


class FuzzyLayout(NamedTuple):
    """Each point has a weight for its own cluster, then one for each edge at that cluster."""

    starts: Indices
    """Where each cluster's edges start in `edge` and `other`."""
    edge: Indices
    other: Indices
    """The cluster at the far end."""
    n_weights: Indices
    """Of a point in each cluster."""


def fuzzy_layout(n_clusters: int, edges: Indices) -> FuzzyLayout:
    ends = edges.ravel().astype(np.int64)
    order = np.argsort(ends, kind="stable")
    degree = np.bincount(ends, minlength=n_clusters)
    return FuzzyLayout(np.append(0, degree.cumsum()), order // 2, ends[order ^ 1], degree + 1)
