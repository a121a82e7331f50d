"""Fuzzy memberships along a spanning tree."""

from typing import Any

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.threads import FAST_SUMS, for_tiles, kernel
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Dense, Indices, Sparse
from gpucorrect.backends.tree import fuzzy_layout

TILE_POINTS = 1 << 14


@kernel(fastmath=FAST_SUMS)
def _positions(points: Any, labels: Any, indptr: Any, centers: Any, tree: Any, weights: Any) -> None:
    edges, starts, edge, _ = tree
    for i, own in enumerate(labels):
        for slot in range(starts[own + 1] - starts[own]):
            e, along = edge[starts[own] + slot], np.float32(0)
            tail, head = edges[e, 0], edges[e, 1]
            for d in range(uint64(points.shape[1])):
                along += (points[i, d] - centers[tail, d]) * (centers[head, d] - centers[tail, d])
            weights[indptr[i] + 1 + slot] = along


@kernel()
def _ranges(labels: Any, indptr: Any, tree: Any, positions: Any) -> tuple[Any, Any]:
    edges, starts, edge, _ = tree
    low, high = np.full(len(edges), np.inf, np.float32), np.full(len(edges), -np.inf, np.float32)
    for i, own in enumerate(labels):
        for slot in range(starts[own + 1] - starts[own]):
            e, along = edge[starts[own] + slot], positions[indptr[i] + 1 + slot]
            low[e], high[e] = min(low[e], along), max(high[e], along)
    return low, high


@kernel(fastmath=FAST_SUMS)
def _weights(labels: Any, indptr: Any, tree: Any, ranges: Any, sharpness: float, weights: Any, clusters: Any) -> None:
    (edges, starts, edge, other), (low, high) = tree, ranges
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


def fuzzy_weights(points: Dense, labels: Indices, centers: Dense, edges: Indices, sharpness: float) -> Sparse:
    layout = fuzzy_layout(len(centers), edges)
    points, centers = np.ascontiguousarray(points), np.ascontiguousarray(centers)
    labels, tree = np.ascontiguousarray(labels, np.int32), (np.ascontiguousarray(edges, np.int64), *layout[:3])
    indptr = np.append(0, layout.n_weights[labels].cumsum())
    weights, clusters = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32)

    def project(first: int, last: int) -> None:
        _positions(points[first:last], labels[first:last], indptr[first:], centers, tree, weights)

    def weigh(first: int, last: int) -> None:
        _weights(labels[first:last], indptr[first:], tree, ranges, float(sharpness), weights, clusters)

    for_tiles(project, len(points), TILE_POINTS)
    ranges = _ranges(labels, indptr, tree, weights)
    for_tiles(weigh, len(points), TILE_POINTS)
    return csr(weights, clusters, indptr.astype(np.int32), (len(points), len(centers)))
