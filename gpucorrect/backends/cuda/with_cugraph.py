"""Louvain clusters and spanning trees from cuGraph, made to give the same result on every run.

Every weight is a whole number in float64, so cuGraph's sums of weights are exact in whatever order it adds them.
"""

from typing import Any

import cupy as cp
import numpy as np
import pandas as pd
import pylibcugraph
from numpy.typing import NDArray

from gpucorrect.backends.cpu.graphs import shared_neighbor_graph
from gpucorrect.backends.cuda.arrays import asarray
from gpucorrect.backends.protocol import Dense, Indices, Labels
from gpucorrect.backends.tree import complete_graphs

MOST_LEVELS, SMALLEST_GAIN = 100, 1e-7
LIGHTEST_EDGE = 256
"""Whole numbers this large give each segment its resolution to three digits."""

if not hasattr(pylibcugraph, "minimum_spanning_tree"):
    raise ImportError("this version is too old to have minimum_spanning_tree")


def louvain(neighbors: Labels, resolution: float) -> Indices:
    """cuGraph draws no random numbers here, so there is no seed."""
    ends, weights = shared_neighbor_graph(neighbors.get())
    halves = np.rint(2 * weights)
    vertices, clusters = _louvain(*_both_ways(ends[halves > 0], halves[halves > 0]), resolution)
    return pd.factorize(clusters.get()[np.argsort(vertices.get())])[0]


def segment_louvain(neighbors: Labels, offsets: Indices, resolutions: NDArray[np.float64]) -> Labels:
    """One call serves all segments.

    In the union of their graphs, scaling each one's weights by its resolution over its total weight gives each its
    own objective, under the sum of the resolutions.
    """
    (n, k), sizes = neighbors.shape, np.diff(offsets)
    n_edges, names = sizes * np.minimum(k, sizes - 1), cp.arange(n, dtype=np.int32)
    if not (has_edges := n_edges > 0).any():
        return names
    scales = resolutions / np.maximum(n_edges, 1)
    scales = asarray(np.rint(LIGHTEST_EDGE * scales / scales[has_edges].min()).repeat(sizes))
    listed = cp.flatnonzero(neighbors >= 0)
    tails, heads = listed // k, neighbors.ravel()[listed].astype(np.int64)
    edges, counts = cp.unique(cp.concatenate([tails * n + heads, heads * n + tails]), return_counts=True)
    tails, heads = (edges // n).astype(np.int32), (edges % n).astype(np.int32)
    vertices, clusters = _louvain(tails, heads, counts * scales[tails], float(resolutions[has_edges].sum()))
    # cuGraph's numbers say nothing of the segment, so each cluster takes the name of its first row.
    found = cp.sort(clusters.astype(np.int64) * n + vertices)
    names[found % n] = (found[cp.searchsorted(found, found // n * n)] % n).astype(np.int32)
    return names


def _louvain(tails: Labels, heads: Labels, weights: Any, resolution: float) -> tuple[Labels, Labels]:
    found = pylibcugraph.louvain(*_graph(tails, heads, weights), MOST_LEVELS, SMALLEST_GAIN, resolution, False)
    cp.cuda.Device().synchronize()
    return found[:2]


def spanning_trees(centers: Dense, offsets: Indices) -> Indices:
    """Edges are weighted by the rank of their length: with no ties there is only one tree."""
    ends, lengths = complete_graphs(centers.get(), offsets)
    if np.diff(offsets).max() <= 2:  # cuGraph needs two different weights
        return ends
    # A bridge from each segment to the next makes one graph of them all.
    bridges = offsets[1:-1, None] + [-1, 0]
    ranks = 1 + np.argsort(np.argsort(np.append(lengths, np.zeros(len(bridges))), kind="stable"))
    handle, graph = _graph(*_both_ways(np.concatenate([ends, bridges]), ranks))
    tails, heads, _, _ = pylibcugraph.minimum_spanning_tree(handle, graph, False)
    cp.cuda.Device().synchronize()
    edges = np.unique(np.sort(np.column_stack([tails.get(), heads.get()]), axis=1), axis=0)
    return edges[~np.isin(edges[:, 1], offsets)]


def _both_ways(ends: Indices, weights: Any) -> tuple[Labels, Labels, Any]:
    tails, heads = (asarray(side.astype(np.int32).ravel()) for side in (ends, ends[:, ::-1]))
    return tails, heads, asarray(np.repeat(weights, 2).astype(np.float64))


def _graph(tails: Labels, heads: Labels, weights: Any) -> tuple[Any, Any]:
    """cuGraph wants each edge once in each direction."""
    cp.cuda.Device().synchronize()  # cuGraph works on a stream of its own
    handle, properties = pylibcugraph.ResourceHandle(), pylibcugraph.GraphProperties(is_symmetric=True)
    return handle, pylibcugraph.SGGraph(handle, properties, tails, heads, weight_array=weights, renumber=False)
