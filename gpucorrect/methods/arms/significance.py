"""Whether two arms differ by more than their replicates do: in place, and gene by gene."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, fdtri, polygamma, psi

from gpucorrect.methods.arms.replicates import Comparison
from gpucorrect.methods.common.geometry import TINY, Floats

FALSE_DISCOVERY_RATE = 0.1
ANY_DIFFERENCE = 0.01
"""The level of Simes's test that some gene differs. Many populations are tested, and in most none does."""
GENES_PER_TREND_TERM, MOST_TREND_TERMS = 30, 4
MOST_FREEDOM = 100
"""Borrowed from the other genes. Their variances are never known to be quite equal."""


def chance_of_vectors(found: Comparison) -> Floats:
    """Arms x arms: the p-value of the distance between their means, or 0 where there is no test, as with itself.

    Batches vary along a few directions, so the F test takes as many dimensions as the residuals fill (Box 1954).
    """
    if not found.errors.any():
        return found.errors
    n, (n_rows, n_dims) = found.freedom, found.residuals.shape
    thin = found.residuals if n_rows > n_dims else found.residuals.T
    trace, squares = np.square(thin).sum() + TINY, np.square(thin.T @ thin).sum()
    # The ratio of unbiased estimates of the covariance's squared trace, and of the trace of its square.
    filled = np.clip(((n + 1) * trace**2 - 2 * squares) / max(n * squares - trace**2, TINY), 1, n_dims) if n > 1 else 1
    distances = np.square(found.means[:, None] - found.means).sum(axis=2)
    statistic = distances / (found.errors * trace / n + TINY)
    return fdtrc(filled, filled * n, statistic) * (found.errors > 0)


def differing_genes(found: Comparison, abundances: Floats) -> NDArray[np.bool_]:
    """Genes x arms x arms: moderated t-tests (Smyth 2004), at a false discovery rate for each pair of arms.

    The variance that a gene is expected to have follows its `abundances`.
    """
    n_genes = found.means.shape[1]
    differing = np.zeros((n_genes, *found.errors.shape), bool)
    if not (n_genes and found.errors.any()):
        return differing
    variances, freedom = _moderated(np.square(found.residuals).sum(axis=0) / found.freedom, found.freedom, abundances)
    least = fdtri(1, freedom, 1 - FALSE_DISCOVERY_RATE)
    for first, second in zip(*np.nonzero(np.triu(found.errors)), strict=True):
        statistics = np.square(found.means[first] - found.means[second]) / (found.errors[first, second] * variances)
        ranked = -np.sort(-statistics[statistics > least])
        rates = fdtrc(1, freedom, ranked) * n_genes / np.arange(1, len(ranked) + 1)
        if (rates <= ANY_DIFFERENCE).any():
            differing[:, first, second] = statistics >= ranked[rates <= FALSE_DISCOVERY_RATE].min()
            differing[:, second, first] = differing[:, first, second]
    return differing


def _moderated(variances: Floats, freedom: int, abundances: Floats) -> tuple[Floats, float]:
    """Posterior variances and their degrees of freedom, under a prior that is fitted to the moments of their logs."""
    logs = np.log(np.maximum(variances, 1e-4 * np.median(variances) + TINY)) - psi(freedom / 2) + np.log(freedom / 2)
    scaled = (abundances - abundances.mean()) / (abundances.std() + 1e-6)
    terms = np.vander(scaled.astype(np.float64), int(np.clip(len(logs) // GENES_PER_TREND_TERM, 1, MOST_TREND_TERMS)))
    trend = terms @ np.linalg.lstsq(terms, logs)[0]
    excess = np.square(logs - trend).mean() - polygamma(1, freedom / 2)
    borrowed = min(2 / max(excess, TINY) + 1, MOST_FREEDOM, len(logs))  # inverts the trigamma
    prior = np.exp(trend + psi(borrowed / 2) - np.log(borrowed / 2))
    return (borrowed * prior + freedom * variances) / (borrowed + freedom) + TINY, borrowed + freedom
