"""PCA and neighbours from cuML, made to give the same result on every run."""

from typing import Any

import cuml
import cupy as cp

from gpucorrect.backends.cuda import neighbors
from gpucorrect.backends.cuda import pca as with_cublas
from gpucorrect.backends.cuda.arrays import floats
from gpucorrect.backends.krylov import fix_signs
from gpucorrect.backends.protocol import Backend, Block, Components, Dense

# cuML needs the rows dense and whole, and decomposes a columns x columns matrix.
MOST_PCA_VALUES, MOST_PCA_COLUMNS = 1 << 28, 4096
SPARE_CANDIDATES, MOST_CANDIDATES = 8, 1024
ROUNDING = 1e-5
"""Bound on the error of cuML's squared distance, as a share of (|query| + |reference|) squared."""


def pca(backend: Backend, block: Block, n_components: int, seed: int) -> Components:
    n_rows, n_columns = block.shape
    if min(block.shape) < 2 or n_columns > MOST_PCA_COLUMNS or n_rows * n_columns > MOST_PCA_VALUES:
        return with_cublas.pca(backend, block, n_components, seed)
    # Dense, since cuML's sparse route adds floats atomically. A copy, since it centres its input in place.
    rows = backend.dense(block).copy(order="F")
    cp.cuda.Device().synchronize()  # cuML works on a stream of its own
    model = cuml.PCA(n_components=n_components, svd_solver="full", output_type="cupy").fit(rows)
    return Components(model.mean_, fix_signs(cp, model.components_.T), cp.maximum(model.explained_variance_, 0))


def search(queries: Dense, references: Dense, k: int, own: Any) -> tuple[Any, Dense]:
    """cuML rounds distances and breaks ties by chance, so it only proposes candidates, which are then ranked exactly.

    A query whose last neighbour is not clearly nearer than the last candidate is searched again in full.
    """
    n_candidates = min(k + (own is not None) + SPARE_CANDIDATES, len(references))
    if n_candidates > MOST_CANDIDATES or not len(queries):
        return neighbors.search(queries, references, k, own)
    origin = references.mean(axis=0)
    near_queries, near_references = queries - origin, references - origin
    cp.cuda.Device().synchronize()
    model = cuml.NearestNeighbors(n_neighbors=n_candidates, algorithm="brute", output_type="cupy")
    rough, candidates = model.fit(near_references).kneighbors(near_queries)
    rows, lengths = neighbors.search_among(candidates, queries, references, k, own)
    if n_candidates < len(references):
        last, reach = lengths[:, -1], 2 * cp.sqrt((near_queries * near_queries).sum(axis=1)) + lengths[:, -1]
        unsure = cp.flatnonzero(last * last + ROUNDING * reach * reach >= rough.max(axis=1) ** 2)
        if len(unsure):
            left_out = None if own is None else own[unsure]
            rows[unsure], lengths[unsure] = neighbors.search(floats(queries[unsure]), references, k, left_out)
    return rows, lengths
