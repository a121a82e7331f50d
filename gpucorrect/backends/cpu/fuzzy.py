"""Fuzzy memberships along a spanning tree."""

from typing import Any

import numpy as np

from gpucorrect.backends.cpu.threads import FAST_SUMS, kernel
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Dense, Indices, Sparse
from gpucorrect.backends.tree import fuzzy_layout


@kernel(fastmath=FAST_SUMS)
def _weights(points: Any, labels: Any, centers: Any, edges: Any, layout: Any, sharpness: float) -> Any:
    starts, edge, other, indptr = layout
    weights, clusters = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32)
    low, high = np.full(len(edges), np.inf, np.float32), np.full(len(edges), -np.inf, np.float32)
    for i, own in enumerate(labels):
        for slot in range(starts[own + 1] - starts[own]):
            e, along = edge[starts[own] + slot], np.float32(0)
            tail, head, point = centers[edges[e, 0]], centers[edges[e, 1]], points[i]
            for d in range(len(point)):
                along += (point[d] - tail[d]) * (head[d] - tail[d])
            weights[indptr[i] + 1 + slot], low[e], high[e] = along, min(low[e], along), max(high[e], along)
    for i, own in enumerate(labels):
        first, degree, near, total = indptr[i], starts[own + 1] - starts[own], 0.0, 0.0
        for slot in range(degree):
            e, at = edge[starts[own] + slot], first + 1 + slot
            position = (weights[at] - low[e]) / (high[e] - low[e]) if high[e] > low[e] else 0.5
            weights[at] = position if edges[e, 0] == own else 1 - position
            clusters[at] = other[starts[own] + slot]
            near += 1 - weights[at]
        weights[first], clusters[first] = near / degree if degree else 1, own
        for at in range(first, first + degree + 1):
            weights[at] = max(weights[at], np.float32(0)) ** np.float32(sharpness)
            total += weights[at]
        for at in range(first, first + degree + 1):
            weights[at] /= total
    return weights, clusters


def fuzzy_weights(points: Dense, labels: Indices, centers: Dense, edges: Indices, sharpness: float) -> Sparse:
    layout = fuzzy_layout(labels, len(centers), edges)
    points, centers = np.ascontiguousarray(points), np.ascontiguousarray(centers)
    labels, edges = np.ascontiguousarray(labels, np.int64), np.ascontiguousarray(edges, np.int64)
    weights, clusters = _weights(points, labels, centers, edges, tuple(layout), float(sharpness))
    return csr(weights, clusters, layout.indptr.astype(np.int32), (len(points), len(centers)))
