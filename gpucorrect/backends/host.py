"""Sparse matrices on the host."""

from typing import Any

import numpy as np
import scipy.sparse as sp


def csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> sp.csr_matrix:
    """A CSR matrix around the given arrays. Given them, SciPy's constructor would scan them, and may copy them."""
    matrix = sp.csr_matrix(shape, dtype=np.float32)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr.astype(indices.dtype, copy=False)
    return matrix
