"""A clustered query beside its reference, and what one round of pairs observes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.clusters import Clusters, find_clusters, leading, memberships
from gpucorrect.methods.canek.pairs import find_pairs, without_outliers
from gpucorrect.methods.canek.pools import Pools, deal_pools, pooled_medians
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import sample_size, sketch

MOST_CLUSTERED = 20_000
"""A shared-neighbour graph has about 200 edges a cell."""


class Observation(NamedTuple):
    pairs: Indices
    """Places in the query's sample, and reference rows."""
    pools: Pools
    """Columns are the sample's cells, then the reference's."""
    medians: Dense
    """Clusters x dimensions."""


@dataclass(frozen=True)
class Pairing:
    backend: Backend
    settings: Settings
    sample: Indices
    """The query cells that are offered for pairing, cluster by cluster."""
    clusters: Clusters
    weights: Sparse
    """All query cells x clusters."""
    cells: Dense
    """The sample, uncorrected, and then the reference."""

    @property
    def points(self) -> Dense:
        return self.cells[: len(self.sample)]

    @property
    def reference(self) -> Dense:
        return self.cells[len(self.sample) :]

    @cached_property
    def labels(self) -> Indices:
        return self.clusters.labels[self.sample]

    def observe(self, moved: Dense, round_number: int = 1) -> Observation:
        """Pair the sample from the places `moved`. The differences are those of the uncorrected cells."""
        pairs = find_pairs(self.backend, moved, self.reference, self.settings, round_number)
        if self.settings.filter_pairs:
            pairs = without_outliers(self.backend, moved, self.reference, pairs, self.labels)
        return self.pool(pairs)

    def pool(self, pairs: Indices) -> Observation:
        pools = deal_pools(pairs, self.labels, len(self.clusters.centers), len(self.reference), self.settings.pools)
        return Observation(pairs, pools, pooled_medians(self.backend, pools, self.cells))


def prepare(backend: Backend, query: Dense, reference: Dense, settings: Settings) -> Pairing:
    """The rows of `query` are in random order."""
    sample = sketch(backend, query, sample_size(len(query))) if settings.sketch else np.arange(len(query))
    lead = leading(backend, query, settings.cluster_dims)
    clusters = find_clusters(backend, lead, sample[:MOST_CLUSTERED], settings)
    sample = sample[np.argsort(clusters.labels[sample], kind="stable")]
    weights = memberships(backend, lead, clusters, settings)
    return Pairing(
        backend, settings, sample, clusters, weights, backend.stack([backend.take(query, sample), reference])
    )
