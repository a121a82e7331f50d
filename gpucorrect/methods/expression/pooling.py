"""Arms that share no batch have one profile of a gene, except where their replicates show that it differs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.arms.replicates import Replicates
from gpucorrect.methods.arms.significance import differing_genes
from gpucorrect.methods.common.geometry import TINY, Floats
from gpucorrect.methods.expression.partition import Partition

FEWEST_COUNTS = 2
"""In the mean replicate, for a gene to be tested."""


class Verdict(NamedTuple):
    """On one population."""

    clusters: Indices
    tested: NDArray[np.bool_]
    """Arms x arms. Those that could not be compared stay as they are."""
    genes: Indices
    """Those that differ between some arms."""
    differing: NDArray[np.bool_]
    """Arms x arms x those genes."""


@dataclass(frozen=True)
class Pooling:
    """On the host, where the tests are made."""

    replicates: Replicates
    arms: Indices
    """Of each level, or -1."""
    verdicts: list[Verdict]

    def on_device(self, backend: Backend, profiles: Dense, weights: Dense) -> Dense:
        return backend.asarray(self.pooled(backend.to_host(profiles), backend.to_host(weights)))

    def pooled(self, profiles: Floats, weights: Floats, *, additive: bool = False) -> Floats:
        """Profiles x genes, like both arrays: each is moved as its arm's mean moves to its pool's."""
        n_genes, pools = profiles.shape[1], self.replicates.pools
        members = (self.arms == np.arange(len(self.replicates.fixed))[:, None]).astype(np.float32)
        profiles, weights = (table.reshape(len(self.arms), -1, n_genes) for table in (profiles, weights))
        # Arms x 2 x clusters x genes: the sums, and their weights.
        own = np.stack([np.tensordot(members, table, 1) for table in (profiles * weights, weights)], axis=1)
        pooled = np.empty_like(own)
        for clusters, tested, genes, differing in self.verdicts:
            part = own[:, :, clusters]
            joined = np.tensordot(pools(tested), part, 1)
            joined[..., genes] = np.einsum("abg,bscg->ascg", pools(tested[:, :, None] & ~differing), part[..., genes])
            pooled[:, :, clusters] = joined
        compared, found = self.arms >= 0, profiles.copy()
        before, after = ((table[:, 0] / (table[:, 1] + TINY))[self.arms[compared]] for table in (own, pooled))
        start = profiles[compared]
        found[compared] = start + after - before if additive else after * ((start + TINY) / (before + TINY))
        return found.reshape(-1, n_genes)


def find_pooling(
    partition: Partition, group_sums: Floats, cells: Floats, weights: Floats, noise: Floats | None
) -> Pooling:
    """Tests each gene's mean over the replicates, as one would test pseudobulk samples.

    The tables are batches x clusters: see `Census`. `noise` is None for standardised values that are not counts.
    """
    replicates, n_genes = partition.replicates, group_sums.shape[1]
    assert replicates is not None
    assert partition.populations is not None
    batches, owners = np.flatnonzero(replicates.of_batches >= 0), replicates.of_batches[partition.group_batches]

    def judged(clusters: Indices, whole: Verdict | None) -> Verdict:
        """A gene that differs in the `whole` population may do so in each part of it."""
        at, groups = np.ix_(batches, clusters), np.unique(partition.groups[np.ix_(batches, clusters)])
        sizes, totals = (
            np.bincount(replicates.of_batches[batches], table[at].sum(axis=1)) for table in (cells, weights)
        )
        members = np.ones(len(groups), np.float32), (owners[groups], groups)
        sums = sp.csr_matrix(members, (len(sizes), len(group_sums))) @ group_sums
        values = sums / np.maximum(totals, 1).astype(np.float32)[:, None]
        genes, abundances = np.arange(n_genes), np.zeros(n_genes)
        if noise is not None:
            one_count = float(noise[at].sum() + 1) / float(totals.sum() + 1)
            counts = sums.sum(axis=0) / (one_count * int(np.count_nonzero(sizes) or 1))
            genes, per_cell = genes[counts >= FEWEST_COUNTS], float(totals.sum() / (sizes.sum() + 1)) / one_count
            # As in the layer, the logarithm is of one more than a cell's counts.
            values, abundances = np.log1p(values[:, genes] * per_cell), np.log(counts[genes])
        found = replicates.compare(values, sizes)
        differing = np.zeros((n_genes, *found.errors.shape), bool)
        differing[genes] = differing_genes(found, abundances)
        if whole:
            differing[whole.genes] |= whole.differing.transpose(2, 0, 1)
        genes = np.flatnonzero(differing.any(axis=(1, 2)))
        return Verdict(clusters, found.errors > 0, genes, differing[genes].transpose(1, 2, 0))

    verdicts = [judged(np.arange(cells.shape[1]), None)]
    for labels in partition.populations[1:]:
        verdicts = [
            judged(whole.clusters[labels[whole.clusters] == label], whole)
            for whole in verdicts
            for label in np.unique(labels[whole.clusters])
        ]
    arms = np.zeros(partition.levels.max() + 1, np.int64)
    arms[partition.levels] = replicates.arms_of_batches
    return Pooling(replicates, arms, verdicts)
