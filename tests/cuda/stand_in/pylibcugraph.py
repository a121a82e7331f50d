"""A stand-in for pylibcugraph. It checks what the library takes on trust, and answers in any order."""

import random

import cupy
import igraph
import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

_chance = np.random.default_rng(0)


class ResourceHandle:
    def __init__(self):
        pass


class GraphProperties:
    def __init__(self, is_symmetric):
        assert is_symmetric


class SGGraph:
    def __init__(
        self, resource_handle, graph_properties, src_or_offset_array, dst_or_index_array, weight_array, renumber
    ):
        arrays = src_or_offset_array, dst_or_index_array, weight_array
        assert all(array.ndim == 1 and array.flags.c_contiguous for array in arrays), "strides are ignored"
        tails, heads, weights = (array.get() for array in arrays)
        assert tails.dtype == heads.dtype == np.int32
        assert weights.dtype == np.float64, "sums would vary from run to run"
        assert (weights == weights.round()).all(), "sums would vary from run to run"
        self._matrix = sp.csr_matrix((weights, (tails, heads)))
        assert self._matrix.nnz == len(weights), "this is not a multigraph"
        assert not (self._matrix != self._matrix.T).nnz


def louvain(resource_handle, graph, max_level, threshold, resolution, do_expensive_check):
    edges = sp.triu(graph._matrix)
    network = igraph.Graph(edges.shape[0], list(zip(edges.row.tolist(), edges.col.tolist(), strict=True)))
    igraph.set_random_number_generator(random.Random(0))
    clusters = np.array(network.community_multilevel(weights=edges.data, resolution=resolution).membership)
    igraph.set_random_number_generator(random)
    vertices, names = _chance.permutation(len(clusters)), _chance.permutation(len(clusters))
    return cupy.asarray(vertices, np.int32), cupy.asarray(names[clusters][vertices], np.int32), 0.5


def minimum_spanning_tree(resource_handle, graph, do_expensive_check):
    weights = graph._matrix.data
    assert 2 <= len(np.unique(weights)) == len(weights) // 2, "ties are broken by adding noise"
    tree = csgraph.minimum_spanning_tree(graph._matrix)
    both = (tree + tree.T).tocoo()
    order = _chance.permutation(both.nnz)
    return *(cupy.asarray(part[order]) for part in (both.row, both.col, both.data)), cupy.asarray([0, both.nnz])
