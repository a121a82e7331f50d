"""The correction of every gene, from the pools that were dealt in the embedding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.matrix.memory import MemorySource
from gpucorrect.methods.canek.calibration import Calibration
from gpucorrect.methods.canek.clusters import averaging_matrix
from gpucorrect.methods.canek.pools import Pools
from gpucorrect.methods.canek.shape import Floats

MEDIAN_EXTRA_VARIANCE = 0.5
"""The median of several normal values varies about one and a half times as much as their mean."""
SIGNAL_ABOVE, SIGNAL_ABOVE_WITHOUT_EVIDENCE = 1.3, 4.0
"""Multiples of the noise variance."""


@dataclass(frozen=True)
class Step:
    """What a merge leaves for the genes."""

    pools: Pools
    """Over all cells."""
    clusters: slice
    """Its place among the clusters of all merges."""
    shifts: Dense
    """Clusters x dimensions of the embedding."""
    calibration: Calibration | None


def fill_vectors(
    matrix: Matrix, steps: list[Step], weights: sp.csr_matrix, vectors: Dense, loadings: Dense | None = None
) -> None:
    """Fill in the steps' rows of `vectors`, in order: a reference cell counts as corrected by the steps before.

    `loadings` (genes x dimensions) span the embedding. Within it, a calibrated vector is the embedding's own shift,
    so the corrected genes project to the corrected embedding.
    """
    backend, n_genes = matrix.backend, matrix.shape[1]
    n_pools = sum(step.pools.matrix.shape[0] for step in steps)
    # A pass over a file costs more than memory does.
    most_values = max(
        backend.chunk_bytes() // 4, 0 if isinstance(matrix.source, MemorySource) else n_pools * n_genes // 2 + 1
    )
    for step, parts in _pooled_sums(matrix, steps, most_values):
        earlier = (step.pools.matrix @ weights)[:, : step.clusters.start]
        medians = backend.xp.empty((len(step.pools.offsets) - 1, n_genes), np.float32)
        scatter = np.zeros(len(medians))
        for genes, sums in parts:
            if earlier.nnz:
                known = backend.xp.ascontiguousarray(vectors[: earlier.shape[1], genes])
                backend.grouped_sums(backend.asarray(earlier), known, out=sums)
            medians[:, genes] = backend.batched_median(sums, step.pools.offsets)
            if step.calibration is not None:
                scatter += _pool_scatter(backend, sums, step.pools.offsets)
        calibrated = step.calibration is not None
        vectors[step.clusters] = _denoised(backend, medians, scatter, step, loadings) if calibrated else medians


def over_all_genes(backend: Backend, loadings: Dense, genes: Indices | None, n_genes: int) -> Dense:
    """The loadings of `genes`, with zeros for the others."""
    if genes is None:
        return loadings
    padded = backend.xp.zeros((n_genes, loadings.shape[1]), np.float32)
    padded[backend.asarray(genes)] = loadings
    return padded


def _pooled_sums(
    matrix: Matrix, steps: list[Step], most_values: int
) -> Iterator[tuple[Step, Iterator[tuple[slice, Dense]]]]:
    """Each step with its pools x genes. Small steps share a pass, and a large one is split by genes."""
    n_genes = matrix.shape[1]
    ends = np.cumsum([0] + [step.pools.matrix.shape[0] for step in steps])
    first = 0
    while first < len(steps):
        last = int(np.searchsorted(ends, ends[first] + most_values // n_genes, side="right")) - 1
        if last == first:
            yield steps[first], _by_genes(matrix, _over_rows(steps[first], matrix), most_values)
            first += 1
            continue
        sums = matrix.grouped_sums(sp.vstack([_over_rows(step, matrix) for step in steps[first:last]], format="csr"))
        for i in range(first, last):
            yield steps[i], iter([(slice(0, n_genes), sums[ends[i] - ends[first] : ends[i + 1] - ends[first]])])
        first = last
        del sums


def _over_rows(step: Step, matrix: Matrix) -> sp.csr_matrix:
    """Cells past the matrix's rows are known only through their weights."""
    pools = step.pools.matrix
    return pools if pools.shape[1] == matrix.shape[0] else pools[:, : matrix.shape[0]]


def _by_genes(matrix: Matrix, pools: sp.csr_matrix, most_values: int) -> Iterator[tuple[slice, Dense]]:
    width = max(most_values // pools.shape[0], 1)
    for left in range(0, matrix.shape[1], width):
        genes = np.arange(left, min(left + width, matrix.shape[1]))
        yield slice(left, left + len(genes)), matrix.with_genes(genes).grouped_sums(pools)


def _pool_averaging(offsets: Indices) -> sp.csr_matrix:
    return averaging_matrix(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), len(offsets) - 1)


def _pool_scatter(backend: Backend, sums: Dense, offsets: Indices) -> Floats:
    """Each cluster's variance between pools, summed over genes."""
    averaging = _pool_averaging(offsets)
    means = backend.grouped_sums(backend.asarray(averaging), sums)
    of_pools, of_means = (backend.to_host(backend.xp.einsum("ij,ij->i", x, x)) for x in (sums, means))
    return np.maximum(averaging @ of_pools - of_means, 0)


def _denoised(backend: Backend, medians: Dense, scatter: Floats, step: Step, loadings: Dense | None) -> Dense:
    """Efron and Morris's matrix form of James-Stein, with genes as replicates.

    Patterns across clusters that stand out from the sampling noise are kept, so clusters of one type share what they
    know. Distrusted clusters then fall back on the others, as they did in the embedding.
    """
    calibration = step.calibration
    assert calibration is not None
    if loadings is not None:
        medians = medians - (medians @ loadings) @ loadings.T
    noise = _noise_covariance(step.pools, scatter)
    values, axes = np.linalg.eigh(noise)
    scale = np.sqrt(np.maximum(values, 1e-6 * values[-1] + 1e-20))
    whiten, restore = axes.T / scale[:, None], axes * scale
    power, patterns = np.linalg.eigh(whiten @ backend.to_host(medians @ medians.T) @ whiten.T)
    threshold = np.interp(calibration.evidence, [0, 1], [SIGNAL_ABOVE_WITHOUT_EVIDENCE, SIGNAL_ABOVE])
    shrink = (restore @ patterns * (1 - threshold / np.maximum(power, threshold))) @ patterns.T @ whiten
    trusted = np.diag(calibration.trust) + (1 - calibration.trust)[:, None] * calibration.fallback
    vectors = backend.asarray((trusted @ shrink).astype(np.float32)) @ medians
    return vectors if loadings is None else vectors + step.shifts @ loadings.T


def _noise_covariance(pools: Pools, scatter: Floats) -> Floats:
    """Clusters x clusters, summed over genes. Pools share reference cells, so their scatter alone understates it."""
    averaging, n_pools = _pool_averaging(pools.offsets), np.diff(pools.offsets)
    matrix = pools.matrix
    used, columns = np.unique(matrix.indices, return_inverse=True)  # or each merge would sweep all cells
    members = csr(matrix.data, columns, matrix.indptr, (matrix.shape[0], len(used))).toarray()
    overlap = (members @ members.T).astype(np.float64)
    shared = averaging @ (averaging @ overlap).T
    unshared = averaging @ overlap.diagonal() - shared.diagonal()
    known = n_pools > 2
    typical = scatter.sum() / unshared.sum() if (n_pools > 1).any() else 1e12
    deviation = np.sqrt(np.divide(scatter, unshared, out=np.full(len(scatter), typical), where=known))
    return shared * np.outer(deviation, deviation) + np.diag(
        MEDIAN_EXTRA_VARIANCE * scatter / np.maximum(n_pools - 1, 1)
    )
