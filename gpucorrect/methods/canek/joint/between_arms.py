"""Arms that share no batch differ by the mean effect of their batches, even if nothing else tells them apart.

So the batches are aligned twice: within their levels, and all together. A population takes the second result, unless
its arms differ by more than their replicates do.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.methods.arms.replicates import HALF_WEIGHT_CELLS, Replicates
from gpucorrect.methods.arms.significance import chance_of_vectors
from gpucorrect.methods.canek.joint.alignment import Aligner
from gpucorrect.methods.canek.joint.schedule import plan
from gpucorrect.methods.common.geometry import TINY, Floats, normalized, squared_lengths, weighted_mean
from gpucorrect.methods.design import Design

MOST_POPULATIONS, SPACING = 64, 0.25
"""The second is the least squared distance between two of them."""
SIGNIFICANCE_LEVELS = 0.01, 0.003, 0.001
"""A third of a difference is kept for each that it passes."""
MEDIAN_STEPS = 12
WHITENING_RIDGE = 0.1
"""Of the mean variance."""


class Moves(NamedTuple):
    """On the host, for each cluster of the arms that are compared. Lengths are in radii."""

    replicates: Indices
    sizes: Floats
    centers: Floats
    within: Floats
    between: Floats


def shifts_between_arms(
    aligner: Aligner, centers: Dense, shifts: Dense, design: Design, replicates: Replicates
) -> tuple[Dense, Floats]:
    """Clusters x dimensions to add to `shifts`, and the share of each arm's difference from the others that stays.

    `centers` are the clusters' places before any correction.
    """
    backend, clusters, settings = aligner.backend, aligner.clusters, aligner.settings
    together = plan(_in_one_level(design, replicates), settings.seed, settings.tuning)
    within, between = clusters.centers - centers + shifts, aligner.align(together).shifts - shifts
    of_clusters = replicates.of_batches[together.codes][clusters.batches.owners]
    compared = of_clusters >= 0
    table = backend.to_host(backend.xp.stack([centers, within, between]))[:, compared].astype(np.float64)
    sizes = backend.to_host(clusters.sizes)[compared].astype(np.float64)
    moves = Moves(of_clusters[compared], sizes, *table / clusters.radius)
    further = np.zeros(between.shape, np.float32)
    further[compared], kept = _explained(moves, replicates, settings.tuning.population)
    return backend.asarray(further) * clusters.radius, kept


def _in_one_level(design: Design, replicates: Replicates) -> Design:
    """The same batches move, so the clusters keep their order."""
    marked = enumerate(zip(design.batches, design.fixed().tolist(), replicates.of_batches >= 0, strict=True))
    batches = [
        batch._replace(level="" if compared else batch.level, position=code, named_reference=fixed)
        for code, (batch, fixed, compared) in marked
    ]
    return replace(design, batches=batches)


def _explained(moves: Moves, replicates: Replicates, bandwidth: float) -> tuple[Floats, Floats]:
    """The part of `moves.between` that the replicates' variation explains, and the share that each arm keeps.

    The shift of whole arms is judged first, and then each population's place once its replicate is shifted.
    """
    arms, total, everywhere = replicates.arms[moves.replicates], moves.within + moves.between, np.ones(len(moves.sizes))
    merged, others = moves.centers + total, ~np.eye(len(replicates.fixed), dtype=bool)[:, :, None]
    # Replicates differ most along the directions in which cells do, so those count for less.
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(merged.T, aweights=moves.sizes, ddof=0)))
    whitening = axes / np.sqrt(variances + WHITENING_RIDGE * variances.mean() + 1e-9)

    def means(groups: Indices, values: Floats, nearness: Floats) -> tuple[Floats, Floats]:
        members = sp.csr_matrix((moves.sizes * nearness, (groups, np.arange(len(groups)))))
        sizes = members @ everywhere
        return members @ values / (sizes[:, None] + TINY), sizes

    def alike(values: Floats, nearness: Floats) -> NDArray[np.bool_]:
        """Arms x arms x significance levels."""
        found, sizes = means(moves.replicates, values, nearness)
        return chance_of_vectors(replicates.compare(found @ whitening, sizes))[:, :, None] > SIGNIFICANCE_LEVELS

    def pooling(shifts: Floats, nearness: Floats, alike: NDArray[np.bool_]) -> Floats:
        """Of `shifts` that merge all arms, the part that takes each to the mean of those which are like it."""
        found, sizes = means(arms, shifts, nearness)
        shares = normalized(replicates.pools(alike).swapaxes(1, 2) * (sizes + TINY)).mean(axis=1)
        # The levels of a paired arm move as one, by its mean.
        joins = ((alike & others).any(axis=1).mean(axis=1) * ~(replicates.fixed | replicates.paired))[:, None]
        return joins[arms] * shifts + ((1 - joins) * found - shares @ found)[arms]

    def medians(groups: Indices, values: Floats) -> Floats:
        """For each cluster, its group's geometric median over the populations, which one type cannot move."""
        places, sizes = (np.stack(part, axis=1) for part in zip(*(means(groups, values, s) for s in shares), strict=True))
        weights = votes = sizes / (sizes + HALF_WEIGHT_CELLS) / crowding
        for _ in range(MEDIAN_STEPS):
            found = weighted_mean(normalized(weights), places)
            weights = votes / np.sqrt(squared_lengths(np, places - found) + 1e-4)
        return found[groups, 0]

    squares = _populations(merged, moves.sizes)
    kernels, shares = np.exp(-squares / bandwidth), np.exp((squares.min(axis=0) - squares) / SPACING)
    shares /= shares.sum(axis=0)
    crowding = kernels[:, squares.argmin(axis=1)].sum(axis=1)
    shifts, whole = medians(moves.replicates, total), medians(arms, moves.between)
    as_wholes, shifted = alike(shifts, everywhere), moves.centers + shifts
    taken = pooling(whole, everywhere, as_wholes)
    for nearness, share in zip(kernels, shares, strict=True):
        taken += share[:, None] * pooling(moves.between - whole, nearness, alike(shifted, nearness) & as_wholes)

    def gaps(shifts: Floats) -> Floats:
        """For each arm, the squared differences of `shifts` from the other arms', over the populations they share."""
        parts = (means(arms, shifts, share) for share in shares)
        return np.sum([cdist(found, found, "sqeuclidean") * np.minimum.outer(n, n) for found, n in parts], (0, 2))

    return taken, np.sqrt(np.minimum((gaps(moves.between - taken) + TINY) / (gaps(moves.between) + TINY), 1))


def _populations(centers: Floats, sizes: Floats) -> Floats:
    """Populations x clusters of squared distances. Each population lies around a cluster far from the earlier ones."""
    squares: list[Floats] = []
    remote, score = np.full(len(sizes), np.inf), sizes
    while len(squares) < MOST_POPULATIONS and score.max() > SPACING:
        squares.append(cdist(centers[[score.argmax()]], centers, "sqeuclidean")[0])
        remote = np.minimum(remote, squares[-1] - 1 / sizes)
        score = remote * sizes / (sizes + HALF_WEIGHT_CELLS)
    return np.array(squares)
