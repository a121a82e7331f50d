"""Variable genes: variance-stabilised ranks in each batch (Stuart et al. 2019), combined across batches."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.design import Design
from gpucorrect.methods.unmeasured import unmeasured_genes

N_VARIABLE_GENES = 2000
FEWEST_CELLS = 20
VOTING_BATCHES, VOTING_CELLS = 48, 30_000
"""The sample of batches has at least about this many of each."""
SURVEYED_CELLS, FEWEST_MEASURED = 300, 0.05
TREND_SPAN = 0.3
TREND_BINS = 256
TREND_KNOTS = 32


def ranking_groups(design: Design, most_cells: int | None = None) -> Indices:
    """Each cell's group, or -1 for cells that are not read. A group has up to `most_cells`.

    Batches too small to have a trend form one group. Of very many batches, an even sample votes.
    """
    small = [batch.cells for batch in design.batches if len(batch.cells) < FEWEST_CELLS]
    members = [batch.cells for batch in design.batches if len(batch.cells) >= FEWEST_CELLS]
    members += [np.concatenate(small)] if small else []
    n_voting = min(max(VOTING_BATCHES, len(members) * VOTING_CELLS // sum(map(len, members))), len(members))
    groups = np.full(design.n_cells, -1, np.int32)
    for group, place in enumerate(np.linspace(0, len(members) - 1, n_voting).round().astype(int)):
        groups[members[place][:most_cells]] = group
    return groups


def variable_genes(
    matrix: Matrix, groups: Indices, n_top: int = N_VARIABLE_GENES, *, stabilize: bool = True
) -> Indices:
    """The genes that are among the top `n_top` of the most groups of cells, in ascending order.

    `matrix` is unlogged. Scaled data has no trend of variance on mean: rank it with `stabilize=False`.
    """
    backend, sizes = matrix.backend, np.bincount(groups[groups >= 0])
    each = partial(get_backend("cpu").map, items=range(len(sizes)))
    mean, scores = moments = backend.to_host(matrix.column_moments(groups, len(sizes)))
    measured = _measured(moments, sizes) if stabilize else np.ones(matrix.shape[1], bool)
    mean /= sizes[:, None]
    degrees, expected, ceiling = np.maximum(sizes - 1, 1), *np.empty((2, *mean.shape), np.float32)

    def fit(group: int) -> None:
        variance = (scores[group] - sizes[group] * mean[group] ** 2) / degrees[group]
        scores[group] = variance * (variance > 1e-10 * mean[group] ** 2)
        if stabilize:
            expected[group] = _variance_trend(mean[group], scores[group])
            ceiling[group] = mean[group] + np.sqrt(expected[group] * sizes[group])

    def standardize(group: int) -> None:
        capped = squares[group] - mean[group] * (2 * sums[group] - sizes[group] * mean[group])
        scores[group] = (scores[group] > 0) * capped / (degrees[group] * expected[group])

    each(fit)
    if stabilize:
        sums, squares = backend.to_host(matrix.column_moments(groups, len(sizes), backend.asarray(ceiling)))
        each(standardize)
    tops = each(lambda group: _top(scores[group] * measured, n_top))
    chosen = _most_often_on_top(tops, matrix.shape[1], n_top)
    return chosen[measured[chosen]]


def measured_genes(matrix: Matrix, design: Design) -> Indices:
    """The genes that every batch measured, judged from a few cells of each. No value of `matrix` is negative."""
    groups = ranking_groups(design, SURVEYED_CELLS)
    sizes = np.bincount(groups[groups >= 0])
    return np.flatnonzero(_measured(matrix.backend.to_host(matrix.column_moments(groups, len(sizes))), sizes))


def _measured(moments: NDArray[np.float64], sizes: Indices) -> NDArray[np.bool_]:
    """Where the batches have hardly a gene in common, all are used."""
    measured = ~unmeasured_genes(moments, sizes)
    return measured | (measured.mean() < FEWEST_MEASURED)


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
    weight = counts * _cubed(np.maximum(1 - _cubed(np.abs(offset)), 0))
    terms = np.stack([np.ones_like(offset), offset, offset * offset], axis=1)
    weighted = terms * weight[:, None]
    normal = weighted @ terms.transpose(0, 2, 1) + np.diag([0, 1e-6, 1e-6])
    fitted = np.linalg.solve(normal, weighted @ bin_y[:, None])[:, 0, 0]
    expected[varies] = np.exp(np.interp(x, knots, fitted))
    return expected


def _cubed(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values * values * values  # many times as fast as a power


def _top(scores: NDArray[np.float64], n_top: int) -> Indices:
    """Best first. Rounding to float32 lets equal genes tie, and ties go to the earlier gene."""
    genes = np.flatnonzero(scores > 0)
    keys = -scores[genes].astype(np.float32).view(np.int32).astype(np.int64) << 32 | genes
    return np.sort(keys)[:n_top] & 0xFFFFFFFF


def _most_often_on_top(tops: list[Indices], n_genes: int, n_top: int) -> Indices:
    """Ties go to the lower median rank among the groups that chose the gene."""
    genes, ranks = np.concatenate(tops), np.concatenate([np.arange(len(top)) for top in tops])
    votes = np.bincount(genes, minlength=n_genes)
    by_gene = np.append(np.sort(genes * n_top + ranks) % n_top, 0)
    first = np.cumsum(votes) - votes
    middle = by_gene[first + (votes - 1) // 2] + by_gene[first + votes // 2]
    return np.sort(np.lexsort((middle, -votes))[:n_top])
