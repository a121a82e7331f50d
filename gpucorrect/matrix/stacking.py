"""Matrices of any kind, one below the other."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend, Block, Indices
from gpucorrect.matrix import open_matrix, worth_holding
from gpucorrect.matrix.source import is_sparse
from gpucorrect.matrix.stored import StoredMatrix, is_stored


def stacked(arrays: list[Any], genes: list[Indices]) -> Any:
    """Each array's columns `genes`. What is too large to hold stays on disk, behind a Dask array."""
    sparse = any(is_sparse(array) or hasattr(array, "group") for array in arrays)
    chosen = [
        None if np.array_equal(some, np.arange(a.shape[1])) else some for a, some in zip(arrays, genes, strict=True)
    ]
    on_disk = sum(StoredMatrix(array).block_bytes for array in arrays if is_stored(array))
    if on_disk and not worth_holding(on_disk):
        import dask.array as da

        return da.concatenate([_lazily(array, columns, sparse) for array, columns in zip(arrays, chosen, strict=True)])
    blocks = []
    for array, columns in zip(arrays, chosen, strict=True):
        block = StoredMatrix(array).read_all() if is_stored(array) else array
        block = sp.csr_matrix(block) if sparse else block
        blocks.append(block if columns is None else block[:, columns])
    if not sparse:
        return np.concatenate(blocks)
    whole = sp.vstack(blocks, format="csr")
    whole.sum_duplicates()
    return whole


def _lazily(array: Any, genes: Indices | None, sparse: bool) -> Any:
    matrix = open_matrix(array, get_backend("cpu"), single_pass=True).with_genes(genes)
    jobs = (matrix.job(span, partial(_in_format, sparse)) for span in matrix.source.chunks)
    return matrix.lazy(jobs, _in_format(sparse, matrix.backend, np.empty((0, 0), np.float32)))


def _in_format(sparse: bool, _: Backend, block: Block) -> Block:
    """The indices are sorted in a copy, as choosing genes in another order leaves them unsorted."""
    if not sparse:
        return block
    rows = sp.csr_matrix(block)
    return rows if rows.has_sorted_indices else rows.sorted_indices()
