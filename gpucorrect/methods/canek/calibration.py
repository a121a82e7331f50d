"""From the clusters' median differences to the vectors that the data supports.

All of it works on clusters x dimensions, which is small, on the host.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices

Floats = NDArray[np.floating]

P = dict(
    lo=0.6,
    hi=0.9,
    llo=0.5,
    lhi=0.8,
    s0=2.0,
    s1=3.0,
    den=1.0,
    rlo=0.9,
    rhi=1.3,
    ell=0.5,
    w0=10,
    js=1.0,
    noise=1.0,
    aniso=0.0,
    sticky=0.0,
    g0=1,
    e0=1.5,
    e1=2.5,
    white=1.0,
    clo=9,
    chi=10,
    wp=1.0,
    mut=0.0,
)


@dataclass(frozen=True)
class Shape:
    """How a query batch's sampled cells lie around their cluster centres."""

    sizes: Indices
    centers: Floats
    variances: Floats
    """Clusters x dimensions."""
    distances: Floats
    spread: float
    separation: Floats


@dataclass(frozen=True)
class Calibration:
    shifts: Floats
    batch_shift: Floats
    trust: Floats
    fallback: Floats
    """Clusters x clusters: the mean of other clusters' vectors that stands in for a distrusted one."""
    evidence: float
    """From 0, where the batch looks like a random split, to 1."""
    agreement: float


def ramp(values: Floats | float, zero_at: float, one_at: float) -> Floats:
    return np.clip((values - zero_at) / (one_at - zero_at), 0, 1)


def squared_distances(left: Floats, right: Floats) -> Floats:
    return np.maximum((left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T, 0)


def describe_shape(points: Floats, labels: Indices) -> Shape:
    """`labels` ascend."""
    sizes = np.bincount(labels)
    starts = sizes.cumsum() - sizes
    centers = np.add.reduceat(points, starts, dtype=np.float64) / sizes[:, None]
    residuals = points - centers[labels].astype(np.float32)
    scatter = np.add.reduceat(residuals * residuals, starts).astype(np.float64)
    pooled = scatter.sum(0) / max(len(points) - len(sizes), 1)
    pooled = pooled + 1e-6 * pooled.mean() + 1e-20
    variances = (scatter + 10 * pooled) / (sizes[:, None] + 9)
    distances = np.sqrt(squared_distances(centers, centers)) + 1e-10
    along = residuals @ centers.T.astype(np.float32)
    along -= along[np.arange(len(labels)), labels][:, None]
    width = np.add.reduceat(along * along, starts) / sizes[:, None] / distances**2
    separation = distances / np.sqrt((width + width.T) / 2 + 1e-20)
    spread = np.sqrt(sizes @ ((centers - sizes @ centers / sizes.sum()) ** 2).sum(1) / sizes.sum())
    return Shape(sizes, centers, variances, distances, float(spread) + 1e-10, separation)


def geometric_median_weights(vectors: Floats, weights: Floats) -> Floats:
    shares = weights / weights.sum()
    for _ in range(8):
        lengths = np.sqrt(((vectors - shares @ vectors) ** 2).sum(1))
        shares = weights / np.sqrt(lengths**2 + (0.1 * (weights @ lengths) / weights.sum()) ** 2 + 1e-20)
        shares /= shares.sum()
    return shares


def calibrate(
    medians: Floats,
    shape: Shape,
    pairs: Indices,
    labels: Indices,
    n_reference: int,
    round: int,
    before: Calibration | None,
) -> Calibration:
    K = len(medians)
    medians = medians.astype(np.float64)
    per_query = np.bincount(pairs[:, 0], minlength=len(labels))
    per_reference = np.bincount(labels[pairs[:, 0]] * n_reference + pairs[:, 1], minlength=K * n_reference).reshape(
        K, -1
    )
    n_pairs = np.bincount(labels, per_query, K)
    paired = np.bincount(labels, per_query > 0, K)
    ok = paired >= min(3, paired.max())
    share = (np.bincount(labels, per_query**2, K) + np.einsum("ij,ij->i", per_reference, per_reference)) / np.maximum(
        n_pairs, 1
    ) ** 2
    errors = P["noise"] * shape.variances * np.where(ok, share, 2)[:, None]
    se = errors.sum(1)
    previous = np.ones(K) if before is None or round <= P["g0"] else before.trust
    u = geometric_median_weights(medians, ok * paired ** P["wp"] * (1 - P["sticky"] * (1 - previous) + 1e-3))
    g = u @ medians
    zg = (g * g / (u**2 @ errors)).mean()
    zc = np.average((medians**2 / errors).mean(1), weights=paired * ok)
    evidence = float(max(ramp(zg, 2 * P["e0"], 2 * P["e1"]), ramp(zc, P["e0"], P["e1"])))
    dep = (medians - g) * ok[:, None]
    dn = np.sqrt((dep * dep).sum(1))
    trust = ramp(dn / shape.spread, P["hi"], P["lo"]) * ok if K > 1 else np.ones(1)
    others = ~np.eye(K, dtype=bool)
    gap = ramp(shape.separation, P["s0"], P["s1"]) * others * ok * (dn[None] < dn[:, None])
    lip = (
        np.sqrt(np.maximum(squared_distances(dep, dep) - P["den"] * (se[:, None] + se), 0)) / shape.distances * gap
    ).max(1)
    trust = np.minimum(trust, ramp(lip, P["lhi"], P["llo"]))
    rival = np.sqrt(np.where(others, squared_distances(shape.centers + dep, shape.centers), np.inf).min(1))
    trust = np.minimum(trust, ramp(dn / (rival + 1e-10), P["rhi"], P["rlo"]))
    trust = np.minimum(trust, 1 - P["sticky"] * (1 - previous))
    near = np.exp(-((shape.distances / (P["ell"] * shape.spread)) ** 2)) * others * trust * paired
    near /= near.sum(1, keepdims=True) + P["w0"]
    fallback = near + (1 - near.sum(1))[:, None] * u
    prior = near @ dep * evidence
    own = dep - prior
    z = P["white"] * (own * own / errors).mean(1) + (1 - P["white"]) * (own * own).sum(1) / se
    keep = np.maximum(1 - (P["js"] * evidence + 4 * (1 - evidence)) / (z + 1e-10), 0) * trust
    local = own * keep[:, None]
    if P["aniso"]:
        v = shape.variances
        local *= np.minimum(np.median(v, axis=1, keepdims=True) * 2 / v, 1) ** P["aniso"]
    batch_shift = g * evidence * max(1 - 1 / (zg + 1e-10), 0)
    shifts = batch_shift + (prior + local) * (round >= P["g0"])
    a, b = (x - np.average(x, axis=0, weights=paired * ok) for x in (shape.centers, shape.centers + medians))
    w = paired * ok
    agreement = float(2 * w @ (a * b).sum(1) / (w @ (a * a + b * b).sum(1) + 1e-20))
    return Calibration(shifts.astype(np.float32), batch_shift, trust, fallback, evidence, agreement)
