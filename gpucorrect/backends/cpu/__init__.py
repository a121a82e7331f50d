"""The CPU backend: BLAS, Numba, igraph and SciPy."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends import device_of
from gpucorrect.backends.cpu import (
    few_neighbors,
    fuzzy,
    graphs,
    louvain,
    median,
    neighbors,
    pairs,
    pca,
    products,
    rows,
    threads,
)
from gpucorrect.backends.cpu.clouds import CpuClouds
from gpucorrect.backends.cpu.counts import CpuCounts
from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Block, Dense
from gpucorrect.resources import available_memory


class CpuBackend(CpuClouds, CpuCounts):
    """See `Backend` for what each operation means."""

    device = "cpu"
    xp: Any = np
    tile_values = 1 << 18

    def __init__(self) -> None:
        self.providers = {
            "pca": "numba",
            "neighbors": "blas",
            "louvain": "numba",
            "spanning_tree": "scipy",
            "median": "numba",
            "fuzzy_weights": "numba",
            "apply": "numba",
        }

    def reserve(self, n_bytes: int) -> None:
        pass

    def release(self) -> None:
        pass

    def has_room(self, n_bytes: int) -> bool:
        return n_bytes <= available_memory()

    def chunk_bytes(self) -> int:
        return 256 << 20

    def asarray(self, array: Any) -> Any:
        array = self.to_host(array)
        if not sp.issparse(array):
            return np.asarray(array, order="C")
        array = array.tocsr()
        values, columns = np.ascontiguousarray(array.data, np.float32), np.ascontiguousarray(array.indices)
        return csr(values, columns, array.indptr, array.shape)

    def to_host(self, array: Any) -> Any:
        return array if device_of(array) == "cpu" else array.get()

    def copy_to_host(self, values: Dense, out: Dense) -> None:
        def copy(start: int, stop: int) -> None:
            out[start:stop] = values[start:stop]

        threads.for_tiles(copy, len(out), max(4 * self.tile_values * len(out) // max(out.size, 1), 1))

    def stack(self, blocks: list[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        return sp.vstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.concatenate(blocks)

    active = staticmethod(threads.single_threaded_blas)
    map = staticmethod(threads.map_items)
    dense = staticmethod(products.dense)
    row_range = staticmethod(rows.row_range)
    take = staticmethod(rows.take)
    row_summary = staticmethod(rows.row_summary)
    rescale = staticmethod(rows.rescale)
    column_moments = staticmethod(rows.column_moments)
    project = staticmethod(products.project)
    grouping = staticmethod(products.grouping)
    grouped_sums = staticmethod(products.grouped_sums)
    apply = staticmethod(products.apply)
    pca = pca.pca
    mutual_pairs = staticmethod(pairs.mutual_pairs)
    neighbors = staticmethod(neighbors.neighbors)
    segment_neighbors = staticmethod(few_neighbors.segment_neighbors)
    segment_louvain = staticmethod(louvain.segment_louvain)
    louvain = staticmethod(graphs.louvain)
    spanning_trees = staticmethod(graphs.spanning_trees)
    batched_median = staticmethod(median.batched_median)
    fuzzy_weights = staticmethod(fuzzy.fuzzy_weights)
