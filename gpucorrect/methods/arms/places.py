"""How much of the move that would merge the arms their replicates' variation explains. All of it is on the host."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.arms.replicates import HALF_WEIGHT_CELLS, Replicates
from gpucorrect.methods.arms.significance import chance_of_vectors
from gpucorrect.methods.common.geometry import TINY, Floats, normalized, squared_lengths, weighted_mean

MOST_POPULATIONS, SPACING = 64, 0.25
"""The second is the least squared distance between two of them."""
SIGNIFICANCE_LEVELS = 0.01, 0.003, 0.001
"""A third of a difference is kept for each that it passes."""
MEDIAN_STEPS = 12
WHITENING_RIDGE = 0.1
"""Of the mean variance."""


class Moves(NamedTuple):
    """For each cluster of the arms that are compared. Lengths are in radii."""

    replicates: Indices
    sizes: Floats
    centers: Floats
    """Before any correction."""
    within: Floats
    """The shift that aligns its level."""
    between: Floats
    """The further shift that aligns all arms."""


class Places:
    """The clusters, in overlapping populations. A population is given by each cluster's nearness to it."""

    def __init__(self, moves: Moves, replicates: Replicates, bandwidth: float) -> None:
        self._moves, self._replicates, self._arms = moves, replicates, replicates.arms[moves.replicates]
        merged = moves.centers + moves.within + moves.between
        squares = _populations(merged, moves.sizes)
        self._kernels = np.exp(-squares / bandwidth)
        self._shares = normalized(np.exp((squares.min(axis=0) - squares) / SPACING).T).T
        self._crowding = self._kernels[:, squares.argmin(axis=1)].sum(axis=1)
        # Replicates differ most along the directions in which cells do, so those count for less.
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(merged.T, aweights=moves.sizes, ddof=0)))
        self._whitening = axes / np.sqrt(variances + WHITENING_RIDGE * variances.mean() + 1e-9)

    def explained(self) -> Floats:
        """The part of `between` to take.

        The shift of whole arms is judged first, and then each population's place once its replicate is shifted.
        """
        moves, everywhere = self._moves, np.ones(len(self._arms))
        shifts = self._medians(moves.replicates, moves.within + moves.between)
        whole, as_wholes = self._medians(self._arms, moves.between), self._alike(shifts, everywhere)
        taken = self._pooling(whole, everywhere, as_wholes)
        shifted, local = moves.centers + shifts, moves.between - whole
        for nearness, share in zip(self._kernels, self._shares, strict=True):
            taken += share[:, None] * self._pooling(local, nearness, self._alike(shifted, nearness) & as_wholes)
        return taken

    def kept(self, taken: Floats) -> Floats:
        """For each arm, the share of its distance from the others that is left, of what could have been removed."""

        def gaps(shifts: Floats) -> Floats:
            parts = (self._means(self._arms, shifts, share) for share in self._shares)
            return np.sum([cdist(found, found, "sqeuclidean") * np.minimum.outer(n, n) for found, n in parts], (0, 2))

        between = self._moves.between
        return np.sqrt(np.minimum((gaps(between - taken) + TINY) / (gaps(between) + TINY), 1))

    def _means(self, groups: Indices, values: Floats, nearness: Floats) -> tuple[Floats, Floats]:
        """Groups x dimensions, and each group's cells, in one population."""
        weights = self._moves.sizes * nearness
        sizes = np.bincount(groups, weights)
        return sp.csr_matrix((weights, (groups, np.arange(len(groups))))) @ values / (sizes[:, None] + TINY), sizes

    def _medians(self, groups: Indices, values: Floats) -> Floats:
        """For each cluster, its group's geometric median over the populations, which one type cannot move."""
        parts = zip(*(self._means(groups, values, share) for share in self._shares), strict=True)
        places, sizes = (np.stack(part, axis=1) for part in parts)
        weights = votes = sizes / (sizes + HALF_WEIGHT_CELLS) / self._crowding
        for _ in range(MEDIAN_STEPS):
            found = weighted_mean(normalized(weights), places)
            weights = votes / np.sqrt(squared_lengths(np, places - found) + 1e-4)
        return found[groups, 0]

    def _alike(self, values: Floats, nearness: Floats) -> NDArray[np.bool_]:
        """Arms x arms x significance levels."""
        means, sizes = self._means(self._moves.replicates, values, nearness)
        chance = chance_of_vectors(self._replicates.compare(means @ self._whitening, sizes))
        return chance[:, :, None] > SIGNIFICANCE_LEVELS

    def _pooling(self, shifts: Floats, nearness: Floats, alike: NDArray[np.bool_]) -> Floats:
        """Of `shifts` that merge all arms, the part that takes each to the mean of those which are like it."""
        replicates, (means, sizes) = self._replicates, self._means(self._arms, shifts, nearness)
        shares = normalized(replicates.pools(alike).swapaxes(1, 2) * (sizes + TINY)).mean(axis=1)
        # An arm that joins another takes each cluster's own shift. The levels of a paired arm move as one, by its mean.
        joins = (alike.any(axis=1).mean(axis=1) * ~(replicates.fixed | replicates.paired))[:, None]
        return joins[self._arms] * shifts + ((1 - joins) * means - shares @ means)[self._arms]


def _populations(centers: Floats, sizes: Floats) -> Floats:
    """Populations x clusters of squared distances. Each population lies around a cluster far from the earlier ones."""
    squares: list[Floats] = []
    remote, score = np.full(len(sizes), np.inf), sizes
    while len(squares) < MOST_POPULATIONS and score.max() > SPACING:
        squares.append(cdist(centers[[score.argmax()]], centers, "sqeuclidean")[0])
        remote = np.minimum(remote, squares[-1] - 1 / sizes)
        score = remote * sizes / (sizes + HALF_WEIGHT_CELLS)
    return np.array(squares)
