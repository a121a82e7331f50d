"""Louvain clusters and spanning trees from cuGraph, made to give the same result on every run.

Every weight is a whole number in float64, so cuGraph's sums of weights are exact in whatever order it adds them.
"""

from typing import Any

import cupy as cp
import numpy as np
import pandas as pd
import pylibcugraph
from scipy.spatial.distance import pdist

from gpucorrect.backends.cpu.graphs import neighbor_graph
from gpucorrect.backends.cuda.arrays import asarray
from gpucorrect.backends.protocol import Dense, Indices

MOST_LEVELS, SMALLEST_GAIN = 100, 1e-7

if not hasattr(pylibcugraph, "minimum_spanning_tree"):
    raise ImportError("this version is too old to have minimum_spanning_tree")


def louvain(neighbors: Any, resolution: float, shared: bool) -> Indices:
    """cuGraph draws no random numbers here, so there is no seed."""
    ends, weights = neighbor_graph(neighbors.get(), shared)
    halves = np.rint(2 * weights)
    handle, graph = _graph(ends[halves > 0], halves[halves > 0])
    vertices, clusters, _ = pylibcugraph.louvain(handle, graph, MOST_LEVELS, SMALLEST_GAIN, resolution, False)
    cp.cuda.Device().synchronize()
    return pd.factorize(clusters.get()[np.argsort(vertices.get())])[0]


def spanning_tree(centers: Dense) -> Indices:
    """Edges are weighted by the rank of their length: with no ties there is only one tree."""
    ends = np.column_stack(np.triu_indices(len(centers), 1))
    if len(centers) <= 2:  # cuGraph needs two different weights
        return ends
    ranks = 1 + np.argsort(np.argsort(pdist(centers.get()), kind="stable"))
    handle, graph = _graph(ends, ranks)
    tails, heads, _, _ = pylibcugraph.minimum_spanning_tree(handle, graph, False)
    cp.cuda.Device().synchronize()
    return np.unique(np.sort(np.column_stack([tails.get(), heads.get()]), axis=1), axis=0)


def _graph(ends: Indices, weights: Any) -> tuple[Any, Any]:
    """cuGraph wants each edge once in each direction."""
    tails, heads = (asarray(side.astype(np.int32).ravel()) for side in (ends, ends[:, ::-1]))
    weights = asarray(np.repeat(weights, 2).astype(np.float64))
    cp.cuda.Device().synchronize()  # cuGraph works on a stream of its own
    handle, properties = pylibcugraph.ResourceHandle(), pylibcugraph.GraphProperties(is_symmetric=True)
    return handle, pylibcugraph.SGGraph(handle, properties, tails, heads, weight_array=weights, renumber=False)
