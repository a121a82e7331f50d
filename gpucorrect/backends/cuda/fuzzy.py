"""Fuzzy memberships along a spanning tree."""

import cupy as cp
import numpy as np

from gpucorrect.backends.cuda.arrays import csr, floats, upload
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.protocol import Dense, Indices, Sparse
from gpucorrect.backends.tree import fuzzy_layout


def fuzzy_weights(points: Dense, labels: Indices, centers: Dense, edges: Indices, sharpness: float) -> Sparse:
    (n, width), layout = points.shape, fuzzy_layout(labels, len(centers), edges)
    indptr, other, *tree = upload(layout.indptr, layout.other, labels, edges, layout.starts, layout.edge)
    weights, clusters = (cp.empty(int(layout.indptr[-1]), dtype) for dtype in (np.float32, np.int32))
    ranges = cp.zeros((len(edges), 2), np.uint32)
    launch("fuzzy_positions", n, floats(points), floats(centers), n, width, *tree, indptr, weights, ranges)
    launch("fuzzy_weights", n, n, *tree, other, indptr, ranges, float(sharpness), weights, clusters)
    return csr(weights, clusters, indptr, (n, len(centers)))
