"""What a sample of cells x genes shows of how its values were made. Each sign is None where it cannot tell."""

from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Reading: TypeAlias = Literal["unlogged", "log", "scaled"]

FEWEST_CELLS = 8
FEWEST_DETECTIONS = 20
"""Of a gene whose variance is estimated."""
SURELY_LOG_BELOW, SURELY_UNLOGGED_ABOVE = 0.6, 1.1
"""Of `dispersion`'s score. Public data, thinned, cut to panels and rescaled in many ways, rarely falls between."""


def count_steps(cells: sp.csr_matrix) -> Reading | None:
    """Molecule counts leave a cell few distinct values, in even steps until a logarithm shrinks them."""
    readings = [_steps_of(cells.data[start:stop]) for start, stop in pairwise(cells.indptr)]
    return next((one for one in readings if 2 * readings.count(one) > len(readings)), None)


def _steps_of(cell: NDArray[np.float32]) -> Reading | None:
    values, repeats = np.unique(cell, return_counts=True)
    if len(values) < 3 or values[0] < 0 or repeats[:3].sum() < max(len(cell) / 3, 2 * 3):
        return None
    multiples = values / values[0]
    if np.allclose(multiples, multiples.round(), atol=0.01, rtol=0):
        return None if np.isclose(values[0], [0.1, 0.01, 0.001]).any() else "unlogged"  # rounding makes steps too
    first, second = np.diff(multiples[:3])
    return "log" if second < first < 0.95 and repeats[0] > 2 else None


def equal_unlogged_totals(cells: sp.csr_matrix) -> Reading | None:
    """Cells that were scaled to one total and logged, to any usual base, get that total back."""
    if cells.shape[0] >= FEWEST_CELLS and cells.data.max(initial=0) > 1:  # small values are their own logarithms
        for base in np.log([np.e, 2, 10]):
            totals = np.ravel((base * cells.astype(float)).expm1().sum(axis=1))
            if np.subtract(*np.quantile(totals, [0.75, 0.25])) < 1e-3 * np.median(totals):
                return "log"
    return None


def dispersion(cells: sp.csr_matrix) -> Reading | None:
    """Unlogged, the most expressed genes vary more for their mean than the least, and have a long upper tail.

    A logarithm takes away both. The score is the log of that growth in variance over mean, plus the skewness.
    """
    n, (detections, sums, squares, cubes) = cells.shape[0], _power_sums(cells, 4)
    order = np.argsort(sums)
    share = np.cumsum(sums[order]) / sums.sum()
    low, high = order[share < 0.25], order[share > 0.75]
    scatter = squares - sums**2 / n
    varied = high[(detections[high] > 2) & (squares[high] * detections[high] > 1.001 * sums[high] ** 2)]
    if n < FEWEST_CELLS or not len(varied) or scatter[low].sum() <= 0:
        return "log"
    growth = (scatter[high].sum() / sums[high].sum()) / (scatter[low].sum() / sums[low].sum())
    if growth < 1:  # less than the noise of counting
        return "log"
    mean, second, third = (moment[varied] / detections[varied] for moment in (sums, squares, cubes))
    skewness = (third - 3 * mean * second + 2 * mean**3) / (second - mean**2) ** 1.5
    score = np.log(growth) + np.average(skewness, weights=sums[varied])
    return "log" if score < SURELY_LOG_BELOW else "unlogged" if score > SURELY_UNLOGGED_ABOVE else None


def unit_variance(cells: sp.csr_matrix, deviations: NDArray[np.float64] | None) -> Reading | None:
    """`deviations` are what scanpy once divided the genes by, though the values before that may have been put back."""
    n, (detections, sums, squares) = max(cells.shape[0], 1), _power_sums(cells, 3)
    variances = (squares - sums**2 / n) / n
    if len(genes := np.flatnonzero((detections >= FEWEST_DETECTIONS) & (variances > 0))) < FEWEST_DETECTIONS:
        return None
    # Seurat and LIGER divide by the root mean square where they do not centre.
    for spread in np.log([variances[genes], squares[genes] / n]):
        from_one, level = np.median(np.abs(spread)), np.median(spread)
        if abs(level) < np.log(1.3) and np.median(np.abs(spread - level)) < np.log(1.13):
            return "scaled"
        if deviations is not None and from_one < min(
            np.median(np.abs(spread - 2 * np.log(deviations[genes]))), np.log(2)
        ):
            return "scaled"
    return None


def _power_sums(cells: sp.csr_matrix, n_powers: int) -> list[NDArray[np.float64]]:
    """Of each gene's non-zero values, from the power 0 up."""
    powers, genes, sums = np.ones(cells.nnz), cells.indices.astype(np.intp), []
    for _ in range(n_powers):
        sums.append(np.bincount(genes, powers, cells.shape[1]).astype(float))
        powers *= cells.data
    return sums
