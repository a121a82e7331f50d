"""Making, moving and joining device arrays, with as few waits for the GPU as can be."""

from itertools import accumulate, pairwise
from typing import Any

import cupy as cp
import numpy as np
from cupyx.scipy import sparse

from gpucorrect.backends import device_of
from gpucorrect.backends.cuda import staging
from gpucorrect.backends.protocol import Block, Dense, Indices, Sparse
from gpucorrect.errors import DeviceError

LARGEST_INT32 = 2**31 - 1

is_sparse = sparse.issparse


def floats(array: Any) -> Dense:
    """A device array as kernels read it."""
    return cp.ascontiguousarray(array, np.float32)


def index_type(n_values: int) -> type[np.signedinteger]:
    return np.int32 if n_values <= LARGEST_INT32 else np.int64


def csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Sparse:
    """A CSR matrix around the given arrays. CuPy's constructor would wait for the GPU to check them."""
    matrix = sparse.csr_matrix(shape, dtype=np.float32)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def terms(weights: Sparse) -> tuple[Dense, Any, Any]:
    """Values, columns and row starts of weights or groups, which kernels read with int32 indices."""
    if weights.nnz > LARGEST_INT32:
        raise DeviceError(f"The GPU takes {LARGEST_INT32:,} weights at a time, not {weights.nnz:,}. Use device='cpu'.")
    return weights.data, weights.indices.astype(np.int32, copy=False), weights.indptr.astype(np.int32, copy=False)


def asarray(array: Any) -> Any:
    if not hasattr(array, "nnz"):
        return _moved(array)
    if device_of(array) == "cpu":
        array = array.tocsr()
    else:
        with array.data.device:
            array = array.tocsr()
    parts = array.data, array.indices, array.indptr
    wide = np.promote_types(array.indices.dtype, array.indptr.dtype)
    ready = [_moved(part, kind) for part, kind in zip(parts, (np.float32, wide, wide), strict=True)]
    if isinstance(array, sparse.csr_matrix) and all(new is old for new, old in zip(ready, parts, strict=True)):
        return array
    return csr(ready[0], ready[1], ready[2], array.shape)


def _moved(array: Any, kind: Any = None) -> Any:
    if device_of(array) != "cpu":
        return cp.asarray(array, kind, order="C")
    array = np.asarray(array, order="C")
    # `cupy.asarray` would first copy to page-locked memory of the same size.
    moved = cp.empty(array.shape, kind or array.dtype.newbyteorder("="))
    if moved.nbytes > staging.BUFFER_BYTES:
        staging.upload(array, moved)
    else:
        moved.set(np.asarray(array, moved.dtype))
    return moved


def upload(*bookkeeping: Indices) -> list[Any]:
    """Row numbers, labels and the like as flat int32 device arrays, in one transfer."""
    joined = _moved(np.concatenate(bookkeeping, axis=None, dtype=np.int32, casting="unsafe"))
    return [joined[start:stop] for start, stop in pairwise(accumulate(map(np.size, bookkeeping), initial=0))]


def to_host(array: Any) -> Any:
    return array if device_of(array) == "cpu" else array.get()


def row_range(block: Block, span: slice) -> Block:
    if not is_sparse(block):
        return block[span]
    starts = block.indptr[span.start : span.stop + 1]
    if len(starts) == len(block.indptr):
        return block
    first, last = starts[:: max(len(starts) - 1, 1)].get()[[0, -1]].tolist()
    shape = len(starts) - 1, block.shape[1]
    return csr(block.data[first:last], block.indices[first:last], starts - first, shape)


def stack(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    if not is_sparse(blocks[0]):
        return cp.concatenate(blocks)
    before = list(accumulate((block.nnz for block in blocks), initial=0))
    kind = index_type(before[-1])
    ends = [block.indptr[1:].astype(kind) + n for block, n in zip(blocks, before, strict=False)]
    return csr(
        cp.concatenate([block.data for block in blocks]),
        cp.concatenate([block.indices.astype(kind, copy=False) for block in blocks]),
        cp.concatenate([cp.zeros(1, kind), *ends]),
        (sum(block.shape[0] for block in blocks), blocks[0].shape[1]),
    )
