"""Arms that share no batch have one profile of a gene, except where their replicates show that it differs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.arms.significance import differing_genes
from gpucorrect.methods.common.geometry import TINY, Floats
from gpucorrect.methods.expression.partition import Partition

FEWEST_COUNTS = 2
"""In the mean replicate, for a gene to be tested."""


class _Exceptions(NamedTuple):
    """Of one population."""

    clusters: Indices
    genes: Indices
    pools: Floats
    """Arms x arms x those genes: see `Replicates.pools`."""


@dataclass(frozen=True)
class Pooling:
    """On the host, where the tests are made."""

    arms: Indices
    """Of each level, or -1."""
    usual: Floats
    """Arms x arms: see `Replicates.pools`."""
    exceptions: list[_Exceptions]

    def on_device(self, backend: Backend, profiles: Dense, weights: Dense) -> Dense:
        return backend.asarray(self.pooled(backend.to_host(profiles), backend.to_host(weights)))

    def pooled(self, profiles: Floats, weights: Floats, *, additive: bool = False) -> Floats:
        """Profiles x genes, like both arrays: each is moved as its arm's mean moves to its pool's."""
        n_genes, members = profiles.shape[1], (self.arms == np.arange(len(self.usual))[:, None]).astype(np.float32)
        profiles, weights = (table.reshape(len(self.arms), -1, n_genes) for table in (profiles, weights))
        sums, masses = np.tensordot(members, profiles * weights, 1), np.tensordot(members, weights, 1)
        own, pooled = sums / (masses + TINY), np.tensordot(self.usual, sums, 1)
        pooled /= np.tensordot(self.usual, masses, 1) + TINY
        for clusters, genes, pools in self.exceptions:
            at = np.s_[:, clusters[:, None], genes]
            top, bottom = (np.einsum("abg,bcg->acg", pools, table[at]) for table in (sums, masses))
            pooled[at] = top / (bottom + TINY)
        compared, found = self.arms >= 0, profiles.copy()
        own, pooled, start = own[self.arms[compared]], pooled[self.arms[compared]], profiles[compared]
        found[compared] = start + pooled - own if additive else pooled * ((start + TINY) / (own + TINY))
        return found.reshape(-1, n_genes)


def find_pooling(
    partition: Partition, group_sums: Floats, cells: Floats, weights: Floats, noise: Floats | None
) -> Pooling:
    """Tests each gene's mean over the replicates, as one would test pseudobulk samples.

    The tables are batches x clusters, and `noise` is None for values that are not counts. See `Census`.
    """
    replicates = partition.replicates
    assert replicates is not None
    assert partition.populations is not None
    batches = np.flatnonzero(replicates.of_batches >= 0)
    members = np.eye(len(replicates.arms))[:, replicates.of_batches[batches]]

    def differing(clusters: Indices) -> Any:
        sizes, totals = (members @ table[batches][:, clusters].sum(axis=1) for table in (cells, weights))
        groups = np.unique(partition.groups[batches][:, clusters])
        owners = replicates.of_batches[partition.group_batches[groups]]
        sums = sp.csr_matrix((np.ones(len(groups), np.float32), (owners, groups)), (len(sizes), len(group_sums)))
        sums = sums @ group_sums
        values = sums / np.maximum(totals, 1).astype(np.float32)[:, None]
        if noise is None:
            return differing_genes(replicates.compare(values, sizes), np.zeros(values.shape[1]))
        one_count = float(noise[batches][:, clusters].sum() + 1) / float(totals.sum() + 1)
        counts = sums.sum(axis=0) / (one_count * int(np.count_nonzero(sizes) or 1))
        tested, per_cell = counts >= FEWEST_COUNTS, float(totals.sum() / (sizes.sum() + 1)) / one_count
        # As in the layer, the logarithm is of one more than a cell's counts.
        found = replicates.compare(np.log1p(values[:, tested] * per_cell), sizes)
        answer = np.repeat((found.errors == 0)[:, :, None], len(tested), axis=2)
        answer[:, :, tested] = differing_genes(found, np.log(counts[tested]))
        return answer

    # A gene that differs in a population may do so in each part of it.
    found: list[tuple[Indices, Any]] = [(np.arange(cells.shape[1]), False)]
    for labels in partition.populations:
        parts = [
            (clusters[labels[clusters] == label], known)
            for clusters, known in found
            for label in np.unique(labels[clusters])
        ]
        found = [(clusters, known | differing(clusters)) for clusters, known in parts]

    others, exceptions = ~np.eye(len(replicates.fixed), dtype=bool), []
    for clusters, differ in found:
        genes = np.flatnonzero(differ[others].any(axis=0))
        exceptions.append(_Exceptions(clusters, genes, replicates.pools(~differ[:, :, genes])))
    arms = np.zeros(partition.levels.max() + 1, np.int64)
    arms[partition.levels] = replicates.arms_of_batches
    return Pooling(arms, replicates.pools(others), exceptions)
