"""Louvain clusters and spanning trees."""

import random
import threading
from typing import Any

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from gpucorrect.backends.protocol import Dense, Indices

_igraph_generator = threading.Lock()


def louvain(neighbors: Any, resolution: float, seed: int) -> Indices:
    import igraph

    n, k = neighbors.shape
    graph = igraph.Graph(n, zip(np.repeat(np.arange(n), k).tolist(), neighbors.ravel().tolist(), strict=True))
    with _igraph_generator:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            return np.array(graph.community_multilevel(resolution=resolution).membership)
        finally:
            igraph.set_random_number_generator(random)


def spanning_tree(centers: Dense) -> Indices:
    # SciPy reads a zero as no edge. Adding a constant to every edge leaves the tree as it is.
    tree = minimum_spanning_tree(np.triu(cdist(centers, centers) + 1, 1))
    return np.column_stack([np.repeat(np.arange(len(centers)), np.diff(tree.indptr)), tree.indices])
