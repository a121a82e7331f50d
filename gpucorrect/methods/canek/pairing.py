"""Clustered query batches beside their reference, and what their pairs observe."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Sparse
from gpucorrect.methods.canek.clusters import Clusters, find_clusters, leading, memberships
from gpucorrect.methods.canek.pairs import find_pairs, without_outliers
from gpucorrect.methods.canek.pools import Pools, deal_pools, pooled_medians
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import sample_size, sketch

PairsByBatch = dict[int, Indices]


class Observation(NamedTuple):
    pairs: Indices
    """Places in the sample, and reference rows."""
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
    sampled: Runs
    """Each batch's part of the sample."""
    clusters: Clusters
    weights: Sparse
    """All query cells x clusters."""
    cells: Dense
    """The sample, uncorrected, and then the reference."""
    precedent: float
    """The most evidence of a batch effect that an earlier merge has found."""

    @property
    def points(self) -> Dense:
        return self.cells[: len(self.sample)]

    @property
    def reference(self) -> Dense:
        return self.cells[len(self.sample) :]

    @cached_property
    def labels(self) -> Indices:
        return self.clusters.labels[self.sample]

    def pair(self, moved: Dense, batches: list[int], round_number: int = 1) -> PairsByBatch:
        """Pair the samples of `batches` from the places `moved`."""

        def pair_batch(batch: int) -> Indices:
            span = self.sampled.spans[batch]
            pairs = find_pairs(self.backend, moved[span], self.reference, self.settings, round_number)
            pairs[:, 0] += span.start
            if self.settings.filter_pairs:
                return without_outliers(self.backend, moved, self.reference, pairs, self.labels)
            return pairs

        return dict(zip(batches, self.backend.map(pair_batch, batches), strict=True))

    def observe(self, by_batch: PairsByBatch) -> Observation:
        """The differences are those of the uncorrected cells."""
        pairs = np.concatenate([by_batch[batch] for batch in range(len(self.sampled))])
        pools = deal_pools(pairs, self.labels, len(self.clusters.centers), len(self.reference), self.settings.pools)
        return Observation(pairs, pools, pooled_medians(self.backend, pools, self.cells))


def prepare(
    backend: Backend, query: Dense, batches: Runs, reference: Dense, settings: Settings, precedent: float
) -> Pairing:
    def sample_of(span: slice) -> Indices:
        points = query[span]
        return sketch(backend, points, sample_size(len(points))) if settings.sketch else np.arange(len(points))

    samples, lead = backend.map(sample_of, batches.spans), leading(backend, query, settings.cluster_dims)
    clusters, sample = find_clusters(backend, lead, batches, samples, settings), batches.joined(samples)
    sample = sample[np.argsort(clusters.labels[sample], kind="stable")]
    weights, cells = memberships(backend, lead, clusters, settings), [backend.take(query, sample), reference]
    return Pairing(backend, settings, sample, Runs.of(samples), clusters, weights, backend.stack(cells), precedent)
