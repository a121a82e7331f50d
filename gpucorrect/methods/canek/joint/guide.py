"""What known types tell about each link. Arrays start with links x own clusters."""

from typing import Any, NamedTuple

from gpucorrect.backends.protocol import Dense
from gpucorrect.methods.canek.joint.known_types import Types
from gpucorrect.methods.common.geometry import normalized, ramp

CONFLICT_RAMP = 0.2, 0.6
PENALTY = 2.0
"""Added to the squared distance of two clusters of different types."""


class Guide(NamedTuple):
    conflict: Dense
    """x the partner's clusters."""
    agreement: Dense
    """The same: how surely both are of one type."""
    kinship: Dense
    """x own clusters: the same, but 1 where nothing is known."""
    matched: Dense
    """How surely the partner has the cluster's type."""
    differences: Dense
    """x dimensions: from the type's mean to its mean in the partner, times `matched`."""

    def refused(self, shares: Dense) -> Dense:
        """From 0 to 1: how far the clusters are paired with other types."""
        return ramp((shares * self.conflict).sum(axis=2), *CONFLICT_RAMP)

    def confirmed(self, shares: Dense) -> Dense:
        return ramp((shares * self.agreement).sum(axis=2), *CONFLICT_RAMP)


def guide_links(xp: Any, own: Types, other: Types, centers: tuple[Dense, Dense], votes: tuple[Dense, Dense]) -> Guide:
    """`centers` and `votes` are those of both ends."""
    members = [(side.shares * vote[:, :, None]).swapaxes(1, 2) for side, vote in zip((own, other), votes, strict=True)]
    means = [normalized(weights) @ places for weights, places in zip(members, centers, strict=True)]
    shared = own.shares * ramp(xp.minimum(*(weights.sum(axis=2) for weights in members)), *CONFLICT_RAMP)[:, None]
    return Guide(
        own.conflict(xp, other),
        own.shares @ other.shares.swapaxes(1, 2),
        1 - ramp(own.conflict(xp, own), *CONFLICT_RAMP),
        shared.sum(axis=2),
        shared @ (means[1] - means[0]),
    )
