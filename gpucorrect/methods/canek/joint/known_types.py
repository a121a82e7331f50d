"""Labels that the user gives: what each cluster is, and which clusters are therefore alike or unlike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.joint.clusters import Clusters, Layouts
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.geometry import TINY, Floats, normalized
from gpucorrect.methods.common.groups import group_sizes

BORROWED_CELLS = 6
"""From the clusters around, for one that has few labelled cells."""
ESTABLISHED = 0.5
"""A batch uses a label if its clusters' shares add up to this. Stray wrong labels do not."""


class Types(NamedTuple):
    """Batches or links x clusters x types, on the device. Rows sum to the certainty, from 0 with no label to 1."""

    shares: Dense
    against: Dense
    """`shares` times the matrix of types that exclude each other."""

    def conflict(self, xp: Any, other: "Types") -> Dense:
        """Own clusters x the other's, from 0 to 1. Two clusters of the same mix of types have none."""
        (own, own_mix), (theirs, their_mix) = (side._certainty_and_mix() for side in (self, other))
        mixes = own_mix[:, :, None] * theirs[:, None] + own[:, :, None] * their_mix[:, None]
        return xp.maximum(self.against @ other.shares.swapaxes(1, 2) - mixes / 2, 0)

    def _certainty_and_mix(self) -> tuple[Dense, Dense]:
        certainty = self.shares.sum(axis=2)
        return certainty, (self.against * self.shares).sum(axis=2) / (certainty + TINY)


def cluster_types(backend: Backend, labels: Indices, clusters: Clusters, layouts: Layouts, tuning: Tuning) -> Types:
    """`labels` has each cell's type, or -1."""
    xp, n_types, batches = backend.xp, int(labels.max()) + 1, clusters.batches
    keys = clusters.labels * (n_types + 1) + backend.asarray((labels + 1).astype(np.int32))
    counts = group_sizes(backend.grouping(keys, batches.n_rows * (n_types + 1))).reshape(-1, n_types + 1)[:, 1:]
    counts = counts[backend.asarray(batches.padded_rows)] * (layouts.sizes > 0)[:, :, None]
    around = layouts.nearness(xp, tuning.bandwidth) @ counts - counts
    counts += around * xp.minimum(BORROWED_CELLS / (around.sum(axis=2, keepdims=True) + TINY), 1)
    # Squares let the majority outvote stray labels.
    squares = counts * counts
    shares = squares / (squares.sum(axis=2, keepdims=True) + 1) * (layouts.sizes > 0)[:, :, None]
    on_host = (backend.to_host(table) for table in (shares * layouts.votes[:, :, None], layouts.centers))
    return Types(shares, shares @ backend.asarray(_exclusive(*on_host).astype(np.float32)))


def _exclusive(shares: Floats, centers: Floats) -> NDArray[np.bool_]:
    """Types x types: whether they are different cells. The arrays start with batches x clusters.

    Two labels may name the same cells if no batch uses both: one is coarser, or the batches share no vocabulary.
    """
    masses = shares.sum(axis=1)
    used = masses >= ESTABLISHED
    together = used.T.astype(np.float32) @ used > 0
    vocabulary = connected_components(together, directed=False)[1]
    several = np.bincount(vocabulary)[vocabulary] > 1
    unclear = (vocabulary[:, None] != vocabulary) & several[:, None] & several

    # A label is coarse if, of its batches' labels, it is the nearest to two or more that those batches lack.
    places, sums, masses = np.zeros((len(together), centers.shape[2])), shares.swapaxes(1, 2) @ centers, masses * used
    means, weights = sums / (masses[:, :, None] + TINY) * used[:, :, None], np.minimum(masses, 1)
    for _ in range(10):
        effects = np.einsum("bt,btd->bd", normalized(weights), means) - normalized(weights) @ places
        places = np.einsum("tb,btd->td", normalized(weights.T), means) - normalized(weights.T) @ effects
    distances, parts = cdist(places, places), np.zeros_like(together)
    for present in np.unique(used[used.any(axis=1)], axis=0):
        lacked = np.flatnonzero(~present & used.any(axis=0))
        parts[np.flatnonzero(present)[distances[lacked][:, present].argmin(axis=1)], lacked] = True
    parts &= ~together
    parts &= (parts @ (together & ~np.eye(len(parts), dtype=bool))) > 0
    return ~(unclear | parts | parts.T | np.eye(len(parts), dtype=bool))
