"""Scores of each cell's neighbourhood: kBET, LISI, and plain shares of neighbours."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.special import chdtrc

from gpucorrect.backends.protocol import Indices
from gpucorrect.metrics.neighborhoods import Neighbors

Scores = NDArray[np.floating]

PERPLEXITY_STEPS = 24
"""Halvings of the range of the kernel's log precision, which then is as exact as float32 distances."""


def kbet_accepted(near: Neighbors, batches: Indices, sizes: Indices, alpha: float) -> NDArray[np.bool_]:
    """Whether a chi-squared test finds batches in the proportions `sizes` among a cell and its neighbours."""
    found = batches[np.column_stack([near.cells, near.rows])]
    k, present = found.shape[1], sizes > 0
    inverse_expected = np.divide(sizes.sum() / k, sizes, out=np.zeros(len(sizes)), where=present)
    statistic = _totals(found, np.ones(found.shape), len(sizes)).power(2) @ inverse_expected - k
    return chdtrc(present.sum() - 1, np.maximum(statistic, 0)) >= alpha


def inverse_simpson(near: Neighbors, codes: Indices, perplexity: float) -> Scores:
    """LISI: the effective number of labels among neighbours that are weighted to the given perplexity."""
    weights = _kernel_weights(near.distances.astype(np.float64), perplexity)
    return 1 / _totals(codes[near.rows], weights, codes.max() + 1).power(2).sum(axis=1)


def same_share(near: Neighbors, codes: Indices) -> Scores:
    return (codes[near.rows] == codes[near.cells, None]).mean(axis=1)


def mixed_shares(near: Neighbors, codes: Indices, members: Indices) -> tuple[Scores, Scores]:
    """Each cell's share of neighbours with another code: as found, and as expected by chance among `members`."""
    alike = np.bincount(codes[members] + 1)[codes[near.cells] + 1]  # -1 is a code like any other
    return 1 - same_share(near, codes), (len(members) - alike) / (len(members) - 1)


def shared_share(before: Neighbors, after: Neighbors) -> Scores:
    return (before.rows[:, :, None] == after.rows[:, None, :]).any(axis=2).mean(axis=1)


def _totals(codes: Indices, weights: Scores, n_codes: int) -> sp.csr_array:
    """Cells x codes: the weight that each code has in a row."""
    cells = np.repeat(np.arange(len(codes)), codes.shape[1])
    return sp.csr_array((weights.ravel(), (cells, codes.ravel())), shape=(len(codes), n_codes))


def _kernel_weights(distances: Scores, perplexity: float) -> Scores:
    """Weights that fall exponentially with distance, at the rate that gives each row the wanted entropy."""
    gaps = distances - distances[:, :1]
    gaps /= np.maximum(gaps[:, -1:], np.finfo(np.float32).tiny)
    log_rate, step = np.zeros((len(gaps), 1)), 10.0
    for _ in range(PERPLEXITY_STEPS):
        exponents = gaps * np.exp(log_rate)
        weights = np.exp(-np.minimum(exponents, 80))
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + (exponents * weights).sum(axis=1, keepdims=True) / total
        log_rate += np.where(entropy > np.log(perplexity), step, -step)
        step /= 2
    return weights / total
