"""Variable genes: variance-stabilised ranks in each batch (Stuart et al. 2019), combined across batches."""

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.matrix import Matrix

N_VARIABLE_GENES = 2000
TREND_SPAN = 0.3
TREND_BINS = 256
TREND_KNOTS = 32


def variable_genes(matrix: Matrix, codes: Indices, n_top: int = N_VARIABLE_GENES, *, stabilize: bool = True) -> Indices:
    """The genes that are among the top `n_top` of the most batches, in ascending order.

    `matrix` is unlogged. Scaled data has no trend of variance on mean: rank it with `stabilize=False`.
    """
    backend, sizes = matrix.backend, np.bincount(codes)[:, None]
    sums, squares = backend.to_host(matrix.column_moments(codes, len(sizes)))
    mean, degrees = sums / sizes, np.maximum(sizes - 1, 1)
    variance = (squares - sums * mean) / degrees
    variance[variance <= 1e-10 * mean**2] = 0
    if stabilize:
        expected = np.stack([_variance_trend(*batch) for batch in zip(mean, variance, strict=True)])
        ceiling = (mean + np.sqrt(expected * sizes)).astype(np.float32)
        sums, squares = backend.to_host(matrix.column_moments(codes, len(sizes), backend.asarray(ceiling)))
        variance = np.where(variance > 0, (squares - 2 * sums * mean + sizes * mean**2) / degrees / expected, 0)
    return _most_often_on_top(variance, n_top)


def _variance_trend(mean: NDArray[np.float64], variance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Local quadratic regression of log variance on log mean, fitted to bins of genes to keep it linear in genes."""
    expected, varies = np.ones_like(mean), (variance > 0) & (mean > 0)
    if not varies.any():
        return expected
    x, y = np.log(mean[varies]), np.log(variance[varies])
    bins = ((x - x.min()) * ((TREND_BINS - 1) / max(np.ptp(x), 1e-9))).astype(np.intp)
    counts = np.bincount(bins)
    bin_x, bin_y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    counts = counts[counts > 0]

    knots = np.linspace(x.min(), x.max(), TREND_KNOTS)
    offset = bin_x - knots[:, None]
    nearest = np.argsort(np.abs(offset), axis=1)
    enough = (counts[nearest].cumsum(axis=1) >= TREND_SPAN * len(x)).argmax(axis=1)
    last = np.take_along_axis(nearest, np.maximum(enough, min(5, len(counts) - 1))[:, None], axis=1)
    offset /= np.abs(np.take_along_axis(offset, last, axis=1)) * 1.001 + 1e-9
    weight = counts * np.maximum(1 - np.abs(offset) ** 3, 0) ** 3
    terms = np.stack([np.ones_like(offset), offset, offset * offset], axis=1)
    weighted = terms * weight[:, None]
    normal = weighted @ terms.transpose(0, 2, 1) + np.diag([0, 1e-6, 1e-6])
    fitted = np.linalg.solve(normal, weighted @ bin_y[:, None])[:, 0, 0]
    expected[varies] = np.exp(np.interp(x, knots, fitted))
    return expected


def _most_often_on_top(scores: NDArray[np.float64], n_top: int) -> Indices:
    """Ties go to the lower median rank among the batches that chose the gene."""
    n_genes = scores.shape[1]
    top = np.argsort(-scores.astype(np.float32), axis=1, kind="stable")[:, :n_top]
    varies = np.take_along_axis(scores, top, axis=1) > 0
    genes, ranks = top[varies], np.nonzero(varies)[1]
    votes = np.bincount(genes, minlength=n_genes)
    by_gene = np.append(np.sort(genes * n_top + ranks) % n_top, 0)
    first = np.cumsum(votes) - votes
    middle = by_gene[first + (votes - 1) // 2] + by_gene[first + votes // 2]
    return np.sort(np.lexsort((middle, -votes))[:n_top])
