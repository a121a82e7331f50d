"""The scale of a matrix, and log-normalising on the fly."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpucorrect.matrix import Matrix

Scale: TypeAlias = Literal["counts", "linear", "log", "scaled"]
"""Whole numbers; other unlogged values, such as TPM; logarithms; and values that are signed or of unit variance."""

TARGET_TOTAL = 1e4


def log_normalized(matrix: Matrix, totals: NDArray[np.float64]) -> Matrix:
    """log1p of each cell scaled to 10,000. An empty cell stays empty."""
    factors = np.divide(TARGET_TOTAL, totals, out=np.zeros_like(totals), where=totals > 0)
    return replace(matrix, factors=factors.astype(np.float32), function="log1p")
