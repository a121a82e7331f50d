"""The layout of fuzzy weights, which every backend shares."""

from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Indices


class FuzzyLayout(NamedTuple):
    """Each point has a weight for its own cluster, then one for each edge at that cluster."""

    starts: Indices
    """Where each cluster's edges start in `edge` and `other`."""
    edge: Indices
    other: Indices
    """The cluster at the far end."""
    indptr: Indices
    """Where each point's weights start."""


def fuzzy_layout(labels: Indices, n_clusters: int, edges: Indices) -> FuzzyLayout:
    ends = edges.ravel().astype(np.int64)
    order = np.argsort(ends, kind="stable")
    degree = np.bincount(ends, minlength=n_clusters)
    starts, indptr = (np.concatenate([[0], np.cumsum(counts)]) for counts in (degree, degree[labels] + 1))
    return FuzzyLayout(starts, order // 2, ends[order ^ 1], indptr)
