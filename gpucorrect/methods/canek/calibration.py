"""From the clusters' median differences to the vectors that the data supports.

All of it works on batches x clusters x dimensions, which is small, on the host.
"""

from dataclasses import dataclass

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import TINY, Floats, Shape, normalized, ramp, squared_lengths, weighted_mean
from gpucorrect.methods.canek.trust import cluster_trust

FEWEST_PAIRED_CELLS = 3
EVIDENCE = 1.5, 2.5
"""Mean squared z-scores of the medians, from where a batch effect is possible to where it is certain."""
EVIDENCE_AFTER_PRECEDENT, SMALL_BATCH = (0.8, 1.3), (300, 100)
"""A small batch cannot prove a mild effect, so less is asked of it once other batches have shown theirs."""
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
    """Each field has a row for each batch."""

    batch_shift: Floats
    """1 x dimensions."""
    departures: Floats
    """Clusters x dimensions: what each cluster adds to the batch-wide vector."""
    trust: Floats
    fallback: Floats
    """Clusters x clusters: the mean of other clusters that stands in for a distrusted one."""
    evidence: Floats
    """From 0, where the batch looks like a random part of the reference, to 1."""
    noise: Floats
    """The squared standard error of a cell's cluster, summed over the cells of paired clusters."""


def calibrate(
    medians: Floats,
    shape: Shape,
    pairs: Indices,
    labels: Indices,
    n_reference: int,
    same_types: Floats,
    precedent: float,
) -> Calibration:
    """`labels` are the clusters of the query cells that `pairs` refers to. `precedent` is earlier batches' evidence."""
    medians = shape.runs.padded(medians.astype(np.float64))
    paired, inverse_size = _support(pairs, labels, shape.runs, n_reference)
    errors = shape.variances * inverse_size[..., None]
    shares = geometric_median_shares(medians, np.sqrt(paired))
    center, center_errors = weighted_mean(shares, medians), weighted_mean(shares**2, errors)
    imbalance = np.minimum(np.log(n_reference / shape.sizes.sum(axis=1)) ** 2, 6)
    bias = HUB_BIAS * imbalance[:, None, None] * shape.variances
    center_score = (center * center / (center_errors + weighted_mean(shares, bias))).mean(axis=(1, 2))
    cluster_score = np.vecdot(normalized(paired), (medians * medians / (errors + bias)).mean(axis=2))
    evidence = _evidence(np.maximum(center_score / 2, cluster_score), shape.sizes.sum(axis=1), precedent)[:, None]

    departures, total_errors = (medians - center) * (paired > 0)[..., None], errors.sum(axis=2)
    trust = cluster_trust(shape, departures, total_errors, paired, shares, center, same_types)
    advice = _advice(shape, trust * paired)
    expected = evidence[..., None] * advice @ departures
    own = departures - expected
    # Half the score weighs all dimensions alike, and half weighs the quiet ones up: batch effects favour those.
    score = ((own * own / errors).mean(axis=2) + squared_lengths(own) / total_errors) / 2
    kept = _james_stein(score, evidence * SHRINKAGE + (1 - evidence) * SHRINKAGE_WITHOUT_EVIDENCE)
    center_kept = evidence * _james_stein((center * center / center_errors).mean(axis=2), 1)
    return Calibration(
        center * center_kept[..., None],
        expected + (trust * kept)[..., None] * own,
        trust,
        advice + (1 - advice.sum(axis=2, keepdims=True)) * normalized(shares * (trust + 0.01))[:, None],
        evidence[:, 0],
        np.vecdot(shape.sizes * (paired > 0), total_errors),
    )


def geometric_median_shares(vectors: Floats, weights: Floats) -> Floats:
    """Shares whose mean of the vectors is their weighted geometric median, by Weiszfeld's iteration.

    Distances are softened a little, so that the median never rests on one vector alone.
    """
    shares = weights = normalized(weights)
    for _ in range(6):
        squares = squared_lengths(vectors - weighted_mean(shares, vectors))
        shares = normalized(weights / np.sqrt(squares + (0.01 * np.vecdot(weights, squares)[..., None] + TINY)))
    return shares


def _evidence(scores: Floats, sizes: Indices, precedent: float) -> Floats:
    own = ramp(scores, *EVIDENCE)
    lenient = max(precedent, own.max()) * ramp(sizes, *SMALL_BATCH) * ramp(scores, *EVIDENCE_AFTER_PRECEDENT)
    return np.maximum(own, lenient)


def _james_stein(score: Floats, constant: Floats | float) -> Floats:
    return 1 - constant / np.maximum(score, constant)


def _support(pairs: Indices, labels: Indices, runs: Runs, n_reference: int) -> tuple[Floats, Floats]:
    """Each cluster's paired cells, or 0 if too few, and the variance of its mean difference in units of a cell's."""
    queries, references, n_clusters = *pairs.T.astype(np.intp), runs.offsets[-1]
    per_query = np.bincount(queries, minlength=len(labels))
    paired = runs.padded(np.bincount(labels, per_query > 0, n_clusters))
    # Reference cells recur in pairs, so they count as fewer than they are.
    places = np.repeat(labels * n_reference, per_query) + references
    use = np.bincount(places, np.repeat(1 / np.maximum(per_query, 1), per_query), n_clusters * n_reference)
    count = np.maximum(paired, 1)
    inverse_size = 1 / count + runs.padded(squared_lengths(use.reshape(n_clusters, -1))) / count**2
    return paired * (paired >= np.minimum(FEWEST_PAIRED_CELLS, paired.max(axis=1, keepdims=True))), inverse_size


def _advice(shape: Shape, trusted_cells: Floats) -> Floats:
    """Clusters x clusters: weights of nearby trusted clusters. A row sums to less than 1."""
    nearness = np.exp(-((shape.distances / (NEIGHBORHOOD * shape.spread[..., None])) ** 2))
    weights = nearness * trusted_cells[:, None] * (1 - (1 - ADVICE_ACROSS_GAPS) * shape.apart)
    weights *= 1 - np.eye(weights.shape[1])
    return weights / (weights.sum(axis=2, keepdims=True) + PRIOR_CELLS)
