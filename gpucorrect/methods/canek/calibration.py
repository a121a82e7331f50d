"""From the clusters' median differences to the vectors that the data supports.

All of it works on clusters x dimensions, which is small, on the host.
"""

from dataclasses import dataclass

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.shape import TINY, Floats, Shape, ramp, squared_lengths
from gpucorrect.methods.canek.trust import cluster_trust

FEWEST_PAIRED_CELLS = 3
EVIDENCE = 1.5, 2.5
"""Mean squared z-scores of the medians, from where a batch effect is possible to where it is certain."""
HUB_BIAS = 0.002
"""Pairs favour the quiet cells of the larger batch, so unequal batches seem to differ a little even if they do not."""
SHRINKAGE, SHRINKAGE_WITHOUT_EVIDENCE = 1.3, 4.0
"""James-Stein's constant is 1. A median is a little noisier than the mean that the errors are worked out for."""
NEIGHBORHOOD = 0.38
"""How far a cluster looks for advice, as a share of the spread of the centres."""
ADVICE_ACROSS_GAPS = 0.2
PRIOR_CELLS = 8
"""With fewer trusted cells than this nearby, a cluster leans on the batch-wide vector instead."""


@dataclass(frozen=True)
class Calibration:
    batch_shift: Floats
    departures: Floats
    """Clusters x dimensions: what each cluster adds to the batch-wide vector."""
    trust: Floats
    fallback: Floats
    """Clusters x clusters: the mean of other clusters that stands in for a distrusted one."""
    evidence: float
    """From 0, where the batch looks like a random part of the reference, to 1."""
    noise: float
    """The squared standard error of a cell's cluster, summed over the cells of paired clusters."""


def calibrate(
    medians: Floats, shape: Shape, pairs: Indices, labels: Indices, n_reference: int, same_types: float
) -> Calibration:
    """`labels` are the clusters of the query cells that `pairs` refers to."""
    medians = medians.astype(np.float64)
    paired, inverse_size = _support(pairs, labels, len(medians))
    errors = shape.variances * inverse_size[:, None]
    shares = geometric_median_shares(medians, np.sqrt(paired))
    center = shares @ medians
    center_errors = shares**2 @ errors
    bias = HUB_BIAS * min(np.log(n_reference / len(labels)) ** 2, 6) * shape.variances
    center_score = np.mean(center * center / (center_errors + shares @ bias))
    cluster_score = paired @ (medians * medians / (errors + bias)).mean(axis=1) / paired.sum()
    evidence = float(ramp(max(center_score / 2, cluster_score), *EVIDENCE))

    departures = (medians - center) * (paired > 0)[:, None]
    trust = cluster_trust(shape, departures, errors.sum(axis=1), paired, shares, center, same_types)
    advice = _advice(shape, trust * paired)
    expected = evidence * advice @ departures
    own = departures - expected
    # Half the score weighs all dimensions alike, and half weighs the quiet ones up: batch effects favour those.
    score = ((own * own / errors).mean(axis=1) + squared_lengths(own) / errors.sum(axis=1)) / 2
    kept = _james_stein(score, evidence * SHRINKAGE + (1 - evidence) * SHRINKAGE_WITHOUT_EVIDENCE)
    trusted_shares = shares * (trust + 0.01)
    return Calibration(
        center * evidence * _james_stein(float(np.mean(center * center / center_errors)), 1),
        expected + (trust * kept)[:, None] * own,
        trust,
        advice + (1 - advice.sum(axis=1))[:, None] * trusted_shares / trusted_shares.sum(),
        evidence,
        float((shape.sizes * (paired > 0)) @ errors.sum(axis=1)),
    )


def geometric_median_shares(vectors: Floats, weights: Floats) -> Floats:
    """Shares whose mean of the vectors is their weighted geometric median, by Weiszfeld's iteration.

    Distances are softened a little, so that the median never rests on one vector alone.
    """
    shares = weights = weights / weights.sum()
    for _ in range(6):
        squares = squared_lengths(vectors - shares @ vectors)
        shares = weights / np.sqrt(squares + (0.01 * (weights @ squares) + TINY))
        shares /= shares.sum()
    return shares


def _james_stein(score: Floats | float, constant: float) -> Floats:
    return 1 - constant / np.maximum(score, constant)


def _support(pairs: Indices, labels: Indices, n_clusters: int) -> tuple[Floats, Floats]:
    """Each cluster's paired cells, or 0 if too few, and the variance of its mean difference in units of a cell's."""
    queries, references = pairs.T.astype(np.intp)
    per_query = np.bincount(queries, minlength=len(labels))
    paired = np.bincount(labels, per_query > 0, n_clusters)
    # Reference cells recur in pairs, so they count as fewer than they are.
    n_references = int(references.max()) + 1
    use = np.bincount(labels[queries] * n_references + references, 1 / per_query[queries], n_clusters * n_references)
    count = np.maximum(paired, 1)
    inverse_size = 1 / count + squared_lengths(use.reshape(n_clusters, -1)) / count**2
    return paired * (paired >= min(FEWEST_PAIRED_CELLS, paired.max())), inverse_size


def _advice(shape: Shape, trusted_cells: Floats) -> Floats:
    """Clusters x clusters: weights of nearby trusted clusters. A row sums to less than 1."""
    nearness = np.exp(-((shape.distances / (NEIGHBORHOOD * shape.spread)) ** 2))
    weights = nearness * trusted_cells * (1 - (1 - ADVICE_ACROSS_GAPS) * shape.apart)
    np.fill_diagonal(weights, 0)
    return weights / (weights.sum(axis=1, keepdims=True) + PRIOR_CELLS)
