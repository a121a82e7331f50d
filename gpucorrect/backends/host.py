"""Sparse matrices on the host."""

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

_EMPTY = sp.csr_matrix((1, 1), dtype=np.float32)


def csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> sp.csr_matrix:
    """A CSR matrix around the given arrays. SciPy's constructor would scan them, and may copy them."""
    matrix = copy(_EMPTY)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr.astype(indices.dtype, copy=False)
    matrix._shape = int(shape[0]), int(shape[1])
    return matrix
