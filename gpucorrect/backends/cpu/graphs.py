"""Louvain clusters and spanning trees."""

import random
import threading
from typing import Any

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from gpucorrect.backends.cpu.threads import kernel
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.backends.tree import complete_graphs

_igraph_generator = threading.Lock()


@kernel()
def _shared_neighbor_edges(lists: Any, listers: Any, starts: Any) -> tuple[Any, Any]:
    """`listers[starts[m]:starts[m + 1]]` are the places in `lists.flat` that hold m, ascending."""
    n, width = lists.shape
    ranks, met = np.full(n, 2 * width, np.int32), np.empty(n, np.int32)
    edges, weights, n_edges = np.empty((0, 2), np.int32), np.empty(0, np.float32), 0
    for writing in (False, True):
        if writing:
            edges, weights, n_edges = np.empty((n_edges, 2), np.int32), np.empty(n_edges, np.float32), 0
        for row in range(n):
            n_met = 0
            for rank in range(width):
                for place in listers[starts[lists[row, rank]] : starts[lists[row, rank] + 1]]:
                    other, other_rank = divmod(place, width)
                    if other >= row:
                        break
                    if ranks[other] == 2 * width:
                        met[n_met] = other
                        n_met += 1
                    ranks[other] = min(ranks[other], rank + other_rank)
            for other in met[:n_met]:
                if writing:
                    edges[n_edges, 0], edges[n_edges, 1] = row, other
                    weights[n_edges] = max(width - 1 - ranks[other] / 2, 1e-6)
                ranks[other] = 2 * width
                n_edges += 1
    return edges, weights


def shared_neighbor_graph(neighbors: Indices) -> tuple[Indices, Any]:
    """The edges x 2 and float32 weights of the graph that `Backend.louvain` describes. Each edge stands once."""
    lists = np.column_stack([np.arange(len(neighbors)), neighbors])
    listers = np.argsort(lists.ravel(), kind="stable")
    return _shared_neighbor_edges(lists, listers, np.append(0, np.bincount(lists.ravel()).cumsum()))


def louvain(neighbors: Any, resolution: float, seed: int) -> Indices:
    import igraph

    edges, weights = shared_neighbor_graph(neighbors)
    graph = igraph.Graph(len(neighbors), zip(*edges.T.tolist(), strict=True))
    with _igraph_generator:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            return np.array(graph.community_multilevel(weights.tolist(), resolution=resolution).membership)
        finally:
            igraph.set_random_number_generator(random)


def spanning_trees(centers: Dense, offsets: Indices) -> Indices:
    n, (ends, lengths) = len(centers), complete_graphs(centers, offsets)
    # SciPy reads a zero as no edge. Adding a constant to every edge leaves the tree as it is.
    graph = csr(lengths + 1, ends[:, 1].astype(np.int32), np.searchsorted(ends[:, 0], np.arange(n + 1)), (n, n))
    trees = minimum_spanning_tree(graph, overwrite=True)
    return np.column_stack([np.repeat(np.arange(n), np.diff(trees.indptr)), trees.indices])
