"""Fuzzy memberships along a spanning tree."""

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import asarray, csr, floats, upload
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.protocol import Dense, Indices, Labels, Sparse
from gpucorrect.backends.tree import fuzzy_layout


def fuzzy_weights(points: Dense, labels: Labels, centers: Dense, edges: Indices, sharpness: float) -> Sparse:
    (n, width), layout = points.shape, fuzzy_layout(len(centers), edges)
    n_weights, other, *tree = upload(layout.n_weights, layout.other, edges, layout.starts, layout.edge)
    labels, indptr = asarray(labels).astype(np.int32, copy=False), cp.zeros(n + 1, np.int32)
    indptr[1:] = n_weights[labels].cumsum(dtype=np.int32)
    n_values, ranges = int(indptr[-1]), cp.zeros((len(edges), 2), np.uint32)
    weights, clusters = cp.empty(n_values, np.float32), cp.empty(n_values, np.int32)
    launch("fuzzy_positions", n, floats(points), floats(centers), n, width, labels, *tree, indptr, weights, ranges)
    launch("fuzzy_weights", n, n, labels, *tree, other, indptr, ranges, float(sharpness), weights, clusters)
    return csr(weights, clusters, indptr, (n, len(centers)))
