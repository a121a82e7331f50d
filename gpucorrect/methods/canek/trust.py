"""Telling a cluster's own batch effect from a match with the wrong cell type.

A type that the reference lacks still finds pairs, in a related type. Its departure from the batch-wide vector is
then biology, and shows in one of four ways.
"""

import numpy as np

from gpucorrect.methods.canek.shape import TINY, Floats, Shape, ramp, squared_distances, squared_lengths, weighted_mean

# Each pair of limits is where trust starts to fall and where it ends.
LENGTH = 0.54, 0.8
TURN = 0.035, 0.056
STRETCH = 0.52, 0.77
PAIRED_SHARE = 0.35, 0.0
# A strong batch effect brings large departures with it, so it widens the first three.
LENGTH_PER_SHIFT, TURN_PER_SHIFT, STRETCH_PER_SHIFT = 0.1, 2.6, 0.4
STEADIER_SHARE, USUAL_MARGIN = 0.33, 1.4


def cluster_trust(
    shape: Shape,
    departures: Floats,
    errors: Floats,
    paired: Floats,
    shares: Floats,
    batch_shift: Floats,
    same_types: Floats,
) -> Floats:
    """From 0 to 1, as batches x clusters.

    `errors` are the departures' squared standard errors, `paired` counts the cells that found pairs, and `shares`
    are the clusters' parts in the batch-wide vector. As far as the batches are known to hold the `same_types`, what
    even the steadier populations show is batch effect.
    """
    lengths, shift = np.sqrt(squared_lengths(departures)), np.sqrt(squared_lengths(batch_shift))
    strength = shift / shape.radius
    signs = [
        (lengths / (shape.spread + LENGTH_PER_SHIFT * shift), LENGTH),
        (_turn(shape, departures, errors, paired, shares) / (1 + TURN_PER_SHIFT * strength), TURN),
        (_stretch(shape, departures, errors, paired, lengths) / (1 + STRETCH_PER_SHIFT * strength), STRETCH),
    ]
    votes = paired / (np.matvec(shape.linked, shape.sizes) + TINY)
    trust = np.ones(paired.shape)
    for values, (start, end) in signs:
        margin = same_types[:, None] * USUAL_MARGIN * _usual(values, votes) / start
        trust = np.minimum(trust, ramp(values / np.maximum(margin, 1), end, start))
    return trust * ramp(paired / np.maximum(shape.sizes, 1), *PAIRED_SHARE[::-1])


def _usual(values: Floats, votes: Floats) -> Floats:
    """Batches x 1: the lowest value with the steadier share of the votes at or below it."""
    below = np.matvec(values[:, None] <= values[..., None], votes)
    enough = below >= STEADIER_SHARE * votes.sum(axis=1, keepdims=True)
    return np.where(enough, values, np.inf).min(axis=1, keepdims=True)


def _turn(shape: Shape, departures: Floats, errors: Floats, paired: Floats, shares: Floats) -> Floats:
    """One minus the cosine between how a cluster stands out from its batch and how its match does.

    Parts of one population share their evidence. Deeper sequencing scales these vectors but does not turn them.
    """
    own = shape.centers - weighted_mean(shares, shape.centers)
    matched = own + departures
    product = np.sqrt(squared_lengths(own) * squared_lengths(matched))
    # The added variance mutes clusters so near the batch's centre that they have no direction.
    turn = (product - np.vecdot(own, matched) - errors / 2) / (product + 0.08 * shape.variances.sum(axis=2))
    kin = (1 - shape.apart) * (paired[:, None] + TINY)
    return np.matvec(kin, turn) / kin.sum(axis=2)


def _stretch(shape: Shape, departures: Floats, errors: Floats, paired: Floats, lengths: Floats) -> Floats:
    """How far a cluster would move against one that departs less, as a share of the distance between them."""
    relative = np.sqrt(np.maximum(squared_distances(departures) - errors[..., None] - errors[:, None], 0))
    steadier = (lengths[:, None] < lengths[..., None]) & (paired[:, None] > 0)
    return (relative / shape.distances * steadier).max(axis=2)
