"""The correction of values that have no counts behind them: a vector is added to each group."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.expression.partition import Atlas, Partition
from gpucorrect.methods.expression.pooling import find_pooling
from gpucorrect.methods.expression.tuning import Tuning

Array = NDArray[np.float32]


def fit_shifts(matrix: Matrix, partition: Partition, atlas: Atlas | None, tuning: Tuning) -> Array:
    """Groups x genes, on the host. A value is its profile, plus its batch's effect, plus its group's."""
    sizes, profile_sums, group_sums, variance = _sums(matrix, partition, atlas)
    in_batch, in_group = partition.by_profile(sizes), partition.by_profile(sizes, partition.groups)
    batches, cluster_sizes = partition.group_batches, np.maximum(in_batch.sum(axis=0), 1)[:, None]
    batch_sums = np.add.reduceat(group_sums, partition.groups.min(axis=1))
    measured = (batch_sums != 0).astype(np.float32)  # an outer join fills in exact zeros
    votes, profile_sizes = partition.votes(sizes.sum(axis=1)), np.maximum(in_batch.T @ measured, 1)
    effects, no_prior = np.zeros_like(batch_sums), np.zeros(len(sizes))
    for _ in range(tuning.rounds):
        profiles = (profile_sums - in_batch.T @ effects) / profile_sizes
        left = (batch_sums - in_batch @ profiles) * measured
        effects, priors = _shrunk(left, sizes.sum(axis=1), variance, no_prior, tuning)
        effects -= (votes @ effects / np.maximum(votes @ measured, 1))[partition.levels] * measured
    profiles = (profile_sums - in_batch.T @ effects) / np.minimum(profile_sizes, cluster_sizes)
    pooling = find_pooling(partition, group_sums / variance**0.5, sizes, sizes, None) if partition.replicates else None

    def pooled(profiles: Array) -> Array:
        return profiles if pooling is None else pooling.pooled(profiles, in_batch.T @ measured, additive=True)

    if pooling:
        profiles = pooled(profiles)
        effects, priors = _shrunk(
            (batch_sums - in_batch @ profiles) * measured, sizes.sum(axis=1), variance, no_prior, tuning
        )
    group_sizes = in_group.sum(axis=1)
    least = priors[batches] * tuning.trust(group_sizes)

    def local(profiles: Array) -> Array:
        left = (group_sums - in_group @ profiles - group_sizes[:, None] * effects[batches]) * measured[batches]
        return _shrunk(left, group_sizes, variance, least, tuning)[0]

    fixed = partition.fixed[batches]
    if fixed.any():
        profiles += (in_group[fixed] / np.maximum(in_group[fixed].sum(axis=0), 1)).T @ local(profiles)[fixed]
        profiles = pooled(profiles)
    return -(effects[batches] + local(profiles)) * ~fixed[:, None]


def _sums(matrix: Matrix, partition: Partition, atlas: Atlas | None) -> tuple[Indices, Array, Array, Array]:
    """Cells of each batch and cluster, sums by profile and by group, and each gene's variance within clusters."""
    backend = matrix.backend
    pairs = backend.to_host(partition.pairs)
    cells = np.flatnonzero(pairs >= 0)
    sizes = np.bincount(pairs[cells], minlength=partition.groups.size).reshape(partition.groups.shape)
    profiles = np.append(partition.profiles, -1)[pairs]
    sums, squares = backend.to_host(matrix.column_moments(profiles, partition.n_profiles))
    counts = partition.by_profile(sizes).sum(axis=0)
    scatter = (squares - sums**2 / np.maximum(counts, 1)[:, None]).sum(axis=0)
    variance = np.maximum(scatter / max(counts.sum() - np.count_nonzero(counts), 1), 1e-12)
    members = np.ones(len(cells), np.float32), (partition.groups.ravel()[pairs[cells]], cells)
    group_sums = backend.to_host(matrix.grouped_sums(sp.csr_matrix(members, (partition.n_groups, len(pairs)))))
    if atlas is not None:
        in_cluster = partition.atlas_members(atlas)
        sizes[-1], atlas_sums = in_cluster.sum(axis=1), in_cluster @ atlas.profiles
        sums += atlas_sums
        np.add.at(group_sums, partition.groups[-1], atlas_sums)
    return sizes, sums.astype(np.float32), group_sums, variance.astype(np.float32)


def _shrunk(
    sums: Array, sizes: NDArray[np.number], variance: Array, least_priors: NDArray[np.floating], tuning: Tuning
) -> tuple[Array, NDArray[np.floating]]:
    """Posterior means of the rows, and their prior variances, which are in units of each gene's own."""
    sizes = np.maximum(sizes, 1)
    means = sums / sizes[:, None].astype(np.float32)
    excess = sizes * (means**2 / variance).mean(axis=1) - tuning.margin
    real = excess > tuning.significance * tuning.margin * np.sqrt(2 / sums.shape[1])
    priors = np.maximum(real * tuning.boldness * excess / sizes, least_priors)
    return means * (1 - 1 / (1 + priors * sizes))[:, None].astype(np.float32), priors
