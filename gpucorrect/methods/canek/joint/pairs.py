"""Mutual neighbours among the clusters of two batches. Arrays have a row for each link from a batch to a partner."""

from dataclasses import dataclass
from typing import NamedTuple

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.canek.joint.guide import PENALTY, Guide
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.geometry import normalized, squared_lengths, times, weighted_mean

RIGID_STEPS = 2
"""One to find the shift, and one to pair again under it."""
MEDIAN_SOFTENING = 0.02
"""About the squared error of a cluster's centre."""


class Side(NamedTuple):
    """One end of each link: its rows of `Layouts`."""

    centers: Dense
    noise: Dense
    votes: Dense


class Pairs(NamedTuple):
    shares: Dense
    """Own clusters x the partner's: whom each is paired with. A row sums to 1."""
    support: Dense
    """For each own cluster, from 0 where it is no cluster's nearest, to 1."""
    differences: Dense
    """Own clusters x dimensions: from each to those that it is paired with."""


@dataclass(frozen=True)
class Pairing:
    backend: Backend
    own: Side
    other: Side
    nearness: Dense
    """Own clusters x own clusters: the kernel that pools their pairs."""
    kin: Dense
    """A wider one, which spans a population."""
    softness: float
    tuning: Tuning
    guide: Guide | None = None

    def find(self) -> Pairs:
        """Pairs are found again from the shifted places, since the first lie on the facing sides of two clouds."""
        xp, own, other, tuning = self.backend.xp, self.own, self.other, self.tuning
        noise = own.noise[:, :, None] + other.noise[:, None]
        votes = xp.sqrt(own.votes[:, :, None] * other.votes[:, None])
        if self.guide:
            noise -= PENALTY * self.guide.conflict

        def mutual(moved: Dense) -> Pairs:
            """A pair loses weight as far as either cluster has a nearer one, so two cannot both take a third."""
            squares = self.backend.squared_distances(moved, other.centers)
            shares, support = self.backend.mutual_shares(squares, noise, votes, self.softness)
            return Pairs(shares, support, shares @ other.centers - own.centers)

        def register(moved: Dense) -> tuple[Dense, Pairs, Dense]:
            for step in range(RIGID_STEPS):
                pairs = mutual(moved)
                weights = self.by_population(pairs.support)
                shift = self.median(pairs.differences, weights)
                moved = own.centers + shift if step + 1 < RIGID_STEPS else moved
            return shift, pairs, (weights * xp.exp(-squared_lengths(xp, pairs.differences - shift))).sum(axis=1)

        # One start trusts the places as they are. The other, equal means, suits an effect larger than the types' gaps.
        shift, (_, support, differences), fit = register(own.centers)
        if tuning.second_start:
            means = [weighted_mean(normalized(side.votes), side.centers) for side in (own, other)]
            second_shift, second, second_fit = register(own.centers + (means[1] - means[0]))
            better = (tuning.second_start * second_fit > fit)[:, None, None]
            shift, differences = (
                xp.where(better, second_shift, shift),
                xp.where(better, second.differences, differences),
            )
            support = xp.where(better[:, 0], second.support, support)

        if self.guide:
            # A type whose mean lies far from where the shift takes it starts from there.
            departures = self.guide.differences - self.guide.matched[:, :, None] * shift
            lengths = squared_lengths(xp, departures)[:, :, None]
            shift = shift + departures * (lengths / (lengths + 1))
            _, support, differences = mutual(own.centers + shift)
        shifted = own.centers + shift
        for _ in range(tuning.local_steps):
            pooling = self.nearness * support[:, None]
            pooling /= pooling.sum(axis=2, keepdims=True) + tuning.prior
            _, support, differences = pairs = mutual(shifted + pooling @ (differences - shift))
        return pairs

    def by_population(self, weights: Dense) -> Dense:
        """A large population has many clusters, but must not outvote several small ones."""
        return weights / (times(self.kin, weights) + 0.5)

    def median(self, differences: Dense, weights: Dense) -> Dense:
        """1 x dimensions."""
        return weighted_mean(self.backend.median_shares(differences, weights, MEDIAN_SOFTENING), differences)
