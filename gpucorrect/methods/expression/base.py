"""The base of the logarithm in log values."""

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Indices
from gpucorrect.matrix import Matrix

LOG_BASES = 1.0, float(np.log(2)), float(np.log(10))
N_CELLS = 12


def log_base_of(matrix: Matrix, rows: Indices) -> float:
    """The natural logarithm of the base in which a cell's two lowest values are one count and two; by default 1.

    The first few `rows` are read.
    """
    cells = sp.csr_matrix(matrix.backend.to_host(matrix.take(rows[:N_CELLS])))
    levels = [np.unique(row[row > 0])[:2].astype(np.float64) for row in np.split(cells.data, cells.indptr[1:-1])]
    one, two = np.minimum(np.reshape([pair for pair in levels if len(pair) == 2], (-1, 2)), 100).T
    fits = [np.sum(np.abs(np.expm1(two * base) / np.expm1(one * base) - 2) < 0.01) for base in LOG_BASES]
    return LOG_BASES[int(np.argmax(fits))] if 2 * max(fits) > len(one) else 1.0
