"""Louvain clusters and spanning trees from cuGraph, made to give the same result on every run.

Every weight is a whole number in float64, so cuGraph's sums of weights are exact in whatever order it adds them.
"""

from typing import Any

import cupy as cp
import numpy as np
import pandas as pd
import pylibcugraph

from gpucorrect.backends.cpu.graphs import neighbor_graph
from gpucorrect.backends.cuda.arrays import asarray
from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.backends.tree import complete_graphs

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


def spanning_trees(centers: Dense, offsets: Indices) -> Indices:
    """Edges are weighted by the rank of their length: with no ties there is only one tree."""
    ends, lengths = complete_graphs(centers.get(), offsets)
    if np.diff(offsets).max() <= 2:  # cuGraph needs two different weights
        return ends
    # A bridge from each segment to the next makes one graph of them all.
    bridges = offsets[1:-1, None] + [-1, 0]
    ranks = 1 + np.argsort(np.argsort(np.append(lengths, np.zeros(len(bridges))), kind="stable"))
    handle, graph = _graph(np.concatenate([ends, bridges]), ranks)
    tails, heads, _, _ = pylibcugraph.minimum_spanning_tree(handle, graph, False)
    cp.cuda.Device().synchronize()
    edges = np.unique(np.sort(np.column_stack([tails.get(), heads.get()]), axis=1), axis=0)
    return edges[~np.isin(edges[:, 1], offsets)]


def _graph(ends: Indices, weights: Any) -> tuple[Any, Any]:
    """cuGraph wants each edge once in each direction."""
    tails, heads = (asarray(side.astype(np.int32).ravel()) for side in (ends, ends[:, ::-1]))
    weights = asarray(np.repeat(weights, 2).astype(np.float64))
    cp.cuda.Device().synchronize()  # cuGraph works on a stream of its own
    handle, properties = pylibcugraph.ResourceHandle(), pylibcugraph.GraphProperties(is_symmetric=True)
    return handle, pylibcugraph.SGGraph(handle, properties, tails, heads, weight_array=weights, renumber=False)
