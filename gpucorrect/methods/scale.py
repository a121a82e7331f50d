"""Telling counts from log values, and log-normalising on the fly."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import RowSummary
from gpucorrect.matrix import Matrix

Scale: TypeAlias = Literal["counts", "linear", "log", "scaled"]

TARGET_TOTAL = 1e4
LARGEST_LOG_VALUE = 30.0
"""Even log2 of a billion is below this."""


def detect_scale(summary: RowSummary) -> Scale:
    """Here "linear" is TPM, FPKM or normalised counts: not whole numbers, and not logged."""
    if summary.negative.any():
        return "scaled"
    if not summary.fractional.any():
        return "counts"
    totals = summary.total[summary.total > 0]
    equal_totals = len(totals) > 2 and np.ptp(totals) < 2e-3 * totals.mean()
    return "linear" if summary.maximum.max() > LARGEST_LOG_VALUE or equal_totals else "log"


def log_normalized(matrix: Matrix, totals: NDArray[np.float64]) -> Matrix:
    """log1p of each cell scaled to 10,000. An empty cell stays empty."""
    factors = np.divide(TARGET_TOTAL, totals, out=np.zeros_like(totals), where=totals > 0)
    return replace(matrix, factors=factors.astype(np.float32), function="log1p")
