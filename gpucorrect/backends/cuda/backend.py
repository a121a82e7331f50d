"""One GPU, and which library does each stage on it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.cpu import graphs
from gpucorrect.backends.cuda import arrays, fuzzy, louvain, median, memory, neighbors, pca, products, rows, staging
from gpucorrect.backends.cuda.clouds import CudaClouds
from gpucorrect.backends.cuda.counts import CudaCounts
from gpucorrect.backends.cuda.neighbors import Search
from gpucorrect.backends.protocol import Block, Components, Dense, Indices, Labels
from gpucorrect.progress import logger

SMALL_SEARCH = 1 << 26
"""Distances. cuML waits for the GPU in every call, so it gets only larger searches, among more than a few centres."""


def _operation(function: Callable[..., Any]) -> Any:
    """A method that runs `function` on the backend's GPU, whichever GPU the calling thread has selected."""

    @wraps(function)
    def method(backend: "CudaBackend", *arguments: Any, **keywords: Any) -> Any:
        with backend.active():
            return function(*arguments, **keywords)

    return method


@cache
def _adapter(name: str, package: str) -> Any:
    """The module that wraps a RAPIDS package, or None if the package is absent or broken."""
    if find_spec(package) is None:
        return None
    allocator = cp.cuda.get_allocator()
    try:
        return import_module(f"{__package__}.{name}")
    except Exception as error:
        logger.warning("Going on without %s, which is installed but does not load: %s", package, error)
        return None
    finally:
        cp.cuda.set_allocator(allocator)  # importing cuML replaces it for the whole process


class CudaBackend(CudaClouds, CudaCounts):
    """See `Backend` for what each operation means."""

    xp: Any = cp
    tile_values = 1 << 25

    def __init__(self, index: int, use_rapids: bool) -> None:
        self.device, self._index = f"cuda:{index}", index
        # cuML keeps one set of library handles for each thread, tied to the GPU that first used them.
        self._use_rapids = use_rapids and index == 0

    @cached_property
    def providers(self) -> dict[str, str]:
        return {
            "pca": "cuml" if self._cuml else "cublas",
            "neighbors": "cuml" if self._cuml else "cupy",
            "louvain": "cugraph" if self._cugraph else "cupy",
            "spanning_tree": "cugraph" if self._cugraph else "scipy",
            "median": "cupy",
            "fuzzy_weights": "cupy",
            "apply": "cupy",
        }

    @property
    def _cuml(self) -> Any:
        return self._use_rapids and _adapter("with_cuml", "cuml")

    @property
    def _cugraph(self) -> Any:
        return self._use_rapids and _adapter("with_cugraph", "pylibcugraph")

    def _search_for(self, queries: Dense, references: Dense | None) -> Search:
        """Both searches give the same bits."""
        n_references = len(queries if references is None else references)
        is_small = len(queries) * n_references <= SMALL_SEARCH or n_references**3 <= SMALL_SEARCH
        return self._cuml.search if not is_small and self._cuml else neighbors.search

    def active(self) -> AbstractContextManager[None]:
        return memory.on_gpu(self._index)

    def reserve(self, n_bytes: int) -> None:
        _ = self.providers  # loading RAPIDS sets the allocator, which CuPy refuses while a workspace has its own
        with self.active():
            memory.reserve(n_bytes)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]

    def pca(self, block: Block, n_components: int, seed: int) -> Components:
        with self.active():
            return (self._cuml or pca).pca(self, block, n_components, seed)

    segment_neighbors = _operation(neighbors.segment_neighbors)

    def neighbors(self, queries: Dense, references: Dense | None, k: int) -> tuple[Any, Dense]:
        with self.active():
            return neighbors.neighbors(self._search_for(queries, references), queries, references, k)

    def mutual_pairs(self, queries: Dense, references: Dense, k_references: int, k_queries: int) -> Indices:
        search = self._search_for(queries, references)
        with self.active():
            return neighbors.mutual_pairs(search, queries, references, k_references, k_queries)

    def louvain(self, neighbors: Labels, resolution: float, seed: int) -> Indices:
        with self.active():
            if self._cugraph:
                return self._cugraph.louvain(neighbors, resolution)
            return graphs.louvain(neighbors.get(), resolution, seed)

    def segment_louvain(self, neighbors: Labels, offsets: Indices, resolutions: NDArray[np.float64]) -> Labels:
        with self.active():
            return (self._cugraph or louvain).segment_louvain(neighbors, offsets, resolutions)

    def spanning_trees(self, centers: Dense, offsets: Indices) -> Indices:
        with self.active():
            if self._cugraph:
                return self._cugraph.spanning_trees(centers, offsets)
            return graphs.spanning_trees(centers.get(), offsets)

    chunk_bytes = _operation(memory.chunk_bytes)
    has_room = _operation(memory.has_room)
    release = _operation(memory.release)
    asarray = _operation(arrays.asarray)
    to_host = _operation(arrays.to_host)
    copy_to_host = _operation(staging.download)
    stack = _operation(arrays.stack)
    row_range = _operation(arrays.row_range)
    take = _operation(rows.take)
    row_summary = _operation(rows.row_summary)
    rescale = _operation(rows.rescale)
    column_moments = _operation(rows.column_moments)
    dense = _operation(products.dense)
    project = _operation(products.project)
    grouping = _operation(products.grouping)
    grouped_sums = _operation(products.grouped_sums)
    apply = _operation(products.apply)
    batched_median = _operation(median.batched_median)
    fuzzy_weights = _operation(fuzzy.fuzzy_weights)
