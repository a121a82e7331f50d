"""Efron and Morris's matrix form of James-Stein, with genes as replicates.

Patterns across a batch's clusters that stand out from the sampling noise are kept, so clusters of one type share what
they know. Distrusted clusters then fall back on the others, as they did in the embedding.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.calibration import Calibration
from gpucorrect.methods.canek.clusters import averaging_matrix
from gpucorrect.methods.canek.pools import Pools
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import TINY, Floats

MEDIAN_EXTRA_VARIANCE = 0.5
"""The median of several normal values varies about one and a half times as much as their mean."""
SIGNAL_ABOVE, SIGNAL_ABOVE_WITHOUT_EVIDENCE = 1.3, 4.0
"""Multiples of the noise variance."""


class Judgement(NamedTuple):
    """What the genes take over from the calibration in the embedding, for each batch."""

    runs: Runs
    evidence: Floats
    blend: Floats
    """Clusters x clusters: each cluster itself as far as it is trusted, and its fallback for the rest."""

    @classmethod
    def of(cls, found: Calibration, kept: NDArray[np.bool_], runs: Runs) -> "Judgement":
        width = runs.sizes.max()
        trust, fallback = found.trust[kept, :width, None], found.fallback[kept, :width, :width]
        return cls(runs, found.evidence[kept], trust * np.eye(width) + (1 - trust) * fallback)


def pool_scatter(backend: Backend, sums: Dense, offsets: Indices) -> Floats:
    """Each cluster's variance between pools, summed over genes."""
    averaging = _pool_averaging(offsets)
    means = backend.grouped_sums(backend.asarray(averaging), sums)
    of_pools, of_means = (backend.to_host(backend.xp.einsum("ij,ij->i", x, x)) for x in (sums, means))
    return np.maximum(averaging @ of_pools - of_means, 0)


def denoise(backend: Backend, medians: Dense, scatter: Floats, pools: Pools, judgement: Judgement, out: Dense) -> None:
    """`medians` and `out` are clusters x genes."""
    runs, spans = judgement.runs, judgement.runs.spans
    products = backend.xp.zeros(judgement.blend.shape, np.float32)

    def multiply(batch: int) -> None:
        own = medians[spans[batch]]
        products[batch, : len(own), : len(own)] = own @ own.T

    backend.map(multiply, range(len(runs)))
    values, axes = np.linalg.eigh(_noise_covariance(pools, scatter, runs))
    scale = np.sqrt(np.maximum(values, 1e-6 * values[:, -1:] + TINY))[:, None]
    whiten, restore = (axes / scale).mT, axes * scale
    power, patterns = np.linalg.eigh(whiten @ backend.to_host(products) @ whiten.mT)
    threshold = np.interp(judgement.evidence, [0, 1], [SIGNAL_ABOVE_WITHOUT_EVIDENCE, SIGNAL_ABOVE])[:, None]
    shrink = (restore @ patterns * (1 - threshold / np.maximum(power, threshold))[:, None]) @ patterns.mT @ whiten
    mixing = backend.asarray((judgement.blend @ shrink).astype(np.float32))

    def mix(batch: int) -> None:
        own = medians[spans[batch]]
        backend.xp.matmul(mixing[batch, : len(own), : len(own)], own, out=out[spans[batch]])

    backend.map(mix, range(len(runs)))


def _pool_averaging(offsets: Indices) -> sp.csr_matrix:
    return averaging_matrix(Runs(np.diff(offsets)).batch, len(offsets) - 1)


def _noise_covariance(pools: Pools, scatter: Floats, runs: Runs) -> Floats:
    """Batches x clusters x clusters, summed over genes.

    Pools share reference cells, so their scatter alone understates it.
    """
    averaging, matrix = _pool_averaging(pools.offsets).astype(np.float64), pools.matrix
    members = averaging @ matrix
    # With columns of its own for each batch, the product skips the clusters of different batches.
    columns = members.indices + np.repeat(runs.batch * matrix.shape[1], np.diff(members.indptr))
    members = csr(members.data, columns, members.indptr, (len(scatter), len(runs) * matrix.shape[1]))
    shared = runs.padded((members @ members.T).toarray())
    shared = np.take_along_axis(shared, runs.rows[:, None], axis=2) * runs.present[:, None]
    own = averaging @ np.add.reduceat(matrix.data.astype(np.float64) ** 2, matrix.indptr[:-1])
    unshared = runs.padded(own) - np.linalg.diagonal(shared)

    scatter, n_pools = runs.padded(scatter), runs.padded(np.diff(pools.offsets))
    typical = np.full(len(runs), 1e12)
    np.divide(scatter.sum(axis=1), unshared.sum(axis=1), out=typical, where=(n_pools > 1).any(axis=1))
    deviation = np.sqrt(np.divide(scatter, unshared, out=typical[:, None] * runs.present, where=n_pools > 2))
    of_medians = MEDIAN_EXTRA_VARIANCE * scatter / np.maximum(n_pools - 1, 1)
    return shared * deviation[..., None] * deviation[:, None] + of_medians[..., None] * np.eye(scatter.shape[1])
