"""Batch-free profiles, and each group's rates over them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.expression.off_genes import TINY, Lacking, off_genes
from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.pooling import Pooling
from gpucorrect.methods.expression.tally import Tally
from gpucorrect.methods.expression.tuning import Tuning

SAME_TOTAL = 0.005
"""A total that the ratios change by less stays exactly as it is."""
SMALL = np.float32(1e-3)
LEAST_MEASURED = np.float32(0.1)
STEPS_PER_CHUNK = 64


class Ratios(NamedTuple):
    """On the device, apart from the batches x clusters tables."""

    ratios: Dense
    """Groups x genes; zero where the gene is to stay as it is."""
    sources: Dense
    """Profiles x genes x 2: see `Tables`."""
    totals: NDArray[np.float32]
    """Batches x clusters: the sum of the profile times the batch's ratios."""
    present: NDArray[np.float32]
    """Batches x clusters: the share of the profile that is in genes which the batch has."""
    measured: NDArray[np.float32]
    """The same for the genes that it measured."""
    lacking: Lacking
    priors: Dense
    """Of each batch; 0 where it has no effect."""


class _Spread(NamedTuple):
    """Profiles x genes: the mean and variance of a value, for a unit of weight."""

    means: Dense
    variances: Dense
    counting: Dense
    """The part of the variance that counting alone would give."""

    def noise(self, weights: Dense) -> Dense:
        """The variance of sums over their mean, for rows x profiles of weights."""
        return (weights @ self.variances + TINY) / (weights @ self.means + TINY)


class _BatchFit(NamedTuple):
    profiles: Dense
    """Profiles x genes; each sums to 1."""
    ratios: Dense
    """Batches x genes."""
    priors: Dense
    """The variance that each batch's ratios were allowed."""
    totals: Dense
    """Batches x profiles."""


def fit_ratios(backend: Backend, tally: Tally, partition: Partition, pooling: Pooling | None, tuning: Tuning) -> Ratios:
    xp, census = backend.xp, tally.census
    weights = backend.asarray(partition.by_profile(census.weights))
    members = sp.csr_matrix(
        (np.ones(partition.n_groups, np.float32), (partition.group_batches, np.arange(partition.n_groups)))
    )
    observed = backend.grouped_sums(backend.asarray(members), tally.group_sums)
    spread = _spread(backend, tally, partition)
    expected, noise = weights @ spread.means, spread.noise(weights)
    lacking = off_genes(backend, observed, expected, noise, census.cells.sum(axis=1), partition, tuning)
    on = (~lacking.off).astype(np.float32)
    fit = _fit_batches(backend, tally, partition, weights, observed, noise, on, pooling, tuning)

    # What the batches explain is neither noise nor a cell's own.
    explained = fit.profiles * fit.profiles * ((weights / (fit.totals * fit.totals)).T @ (fit.ratios * fit.ratios))
    spread = _spread(backend, tally, partition, explained)
    own_share = 1 - (spread.counting + TINY) / (spread.variances + TINY)
    sums = backend.to_host(xp.stack([fit.ratios, on, (~lacking.unmeasured).astype(np.float32)]) @ fit.profiles.T)
    sums = np.take_along_axis(sums, partition.profiles[None], axis=2)
    totals, present, measured = np.where((np.abs(sums - 1) < SAME_TOTAL) | (sums <= SMALL), np.float32(1), sums)
    groups = _GroupFit.of(backend, tally, partition, spread, fit, totals, tuning)
    profiles = groups.profiles_of(np.flatnonzero(partition.fixed[partition.group_batches]))
    if pooling and partition.fixed.any():
        profiles = pooling.on_device(backend, profiles, weights.T @ on)
    ratios = groups.ratios(profiles, fit.ratios * ((observed > 0) & lacking.shared))
    return Ratios(
        ratios,
        xp.stack([profiles * (1 - own_share), own_share], axis=2),
        totals,
        present,
        measured,
        lacking,
        fit.priors,
    )


def _spread(backend: Backend, tally: Tally, partition: Partition, explained: Dense | None = None) -> _Spread:
    """`explained` is the part of the squares that is no spread; by default that of the mean."""
    cells, weights, noise = (partition.by_profile(table).sum(axis=0) for table in tally.census[:3])
    factors = np.stack([1 / np.maximum(weights, 1), 1 / np.maximum(cells - 1, 1), noise / np.maximum(weights, 1)])
    per_weight, per_cell, per_count = backend.asarray(factors[..., None])
    means = tally.profile_sums * per_weight
    counting, left = (
        means * per_count,
        tally.profile_squares - (tally.profile_sums * means if explained is None else explained),
    )
    return _Spread(means, backend.xp.maximum(left * per_cell, counting), counting)


def _fit_batches(
    backend: Backend,
    tally: Tally,
    partition: Partition,
    weights: Dense,
    observed: Dense,
    noise: Dense,
    on: Dense,
    pooling: Pooling | None,
    tuning: Tuning,
) -> _BatchFit:
    """A cell's shares are its profile times its batch's ratios, over their total. Each is fitted in turn."""
    xp, levels = backend.xp, backend.asarray(partition.levels)
    votes = backend.asarray(partition.votes(tally.census.cells.sum(axis=1)))
    freedom, no_prior = backend.asarray(_freedom(partition.by_profile(tally.census.weights))), xp.zeros(len(on), "f4")
    against, ratios, priors = -TINY - votes @ on, on, no_prior
    # A batch that lacks genes was normalised to the rest, whose shares are too high by what it lacks.
    exposures = weights / xp.maximum(1 - (1 - on) @ (tally.profile_sums / (weights.T @ on + SMALL)).T, LEAST_MEASURED)

    def against_profiles(profiles: Dense) -> tuple[Dense, Dense, Dense]:
        exposures = weights / xp.maximum(ratios @ profiles.T, SMALL)
        expected = exposures @ profiles * on
        return exposures, *backend.shrunk_ratios(observed, expected, noise, freedom, no_prior, tuning.shrinkage)

    for _ in range(tuning.rounds):
        exposures, ratios, priors = against_profiles(tally.profile_sums / (exposures.T @ ratios + SMALL))
        ratios *= xp.exp(votes @ xp.log(ratios) / against)[levels] * on
    profiles = tally.profile_sums / (exposures.T @ ratios + SMALL)
    if pooling:
        profiles = pooling.on_device(backend, profiles, exposures.T @ on)
        ratios, priors = against_profiles(profiles)[1:]
        ratios *= on
    profiles /= profiles.sum(axis=1, keepdims=True) + TINY
    totals = xp.maximum(ratios @ profiles.T, SMALL)
    return _BatchFit(profiles, ratios, priors, totals)


def _freedom(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Cells help to make the profiles that they are compared with, which hides that share of their noise."""
    own = (weights * weights / np.maximum(weights.sum(axis=0), 1)).sum(axis=1) / np.maximum(weights.sum(axis=1), 1)
    return np.maximum(1 - own, np.float32(0.01))


@dataclass(frozen=True)
class _GroupFit:
    """What the batch's ratios leave unexplained in each group. Arrays have a row for each group."""

    backend: Backend
    observed: Dense
    exposures: Dense
    freedom: Dense
    least_priors: Dense
    batches: Any
    spread: _Spread
    fit: _BatchFit
    tuning: Tuning

    @classmethod
    def of(
        cls,
        backend: Backend,
        tally: Tally,
        partition: Partition,
        spread: _Spread,
        fit: _BatchFit,
        totals: NDArray[np.float32],
        tuning: Tuning,
    ) -> "_GroupFit":
        exposures = partition.by_profile(tally.census.weights / totals, partition.groups)
        sizes = np.bincount(partition.groups.ravel(), tally.census.cells.ravel())
        freedom, trust = backend.asarray(np.stack([_freedom(exposures), tuning.trust(sizes)], dtype=np.float32))
        batches = backend.asarray(partition.group_batches)
        on_device = backend.asarray(exposures), freedom, fit.priors[batches] * trust, batches
        return cls(backend, tally.group_sums, *on_device, spread, fit, tuning)

    def profiles_of(self, groups: Any) -> Dense:
        """The profiles as these groups have them."""
        if not len(groups):
            return self.fit.profiles
        rows = self.backend.asarray(groups)
        shares = self.exposures[rows] / (self.exposures[rows].sum(axis=0) + TINY)
        return self.fit.profiles * self.backend.xp.maximum(
            1 + shares.T @ (self._deviations(rows, self.fit.profiles) - 1), 0
        )

    def ratios(self, profiles: Dense, batch_ratios: Dense) -> Dense:
        ratios, limit = self.backend.xp.empty_like(self.observed), self.tuning.off_ratio

        def fill(rows: slice) -> None:
            deviations = self._deviations(rows, profiles)
            # Beyond this lie differences between types or states that the embedding has laid over each other.
            deviations *= (deviations > 1 / limit) & (deviations < limit)
            self.backend.xp.multiply(deviations, batch_ratios[self.batches[rows]], out=ratios[rows])

        n_rows = self.backend.chunk_bytes() // (4 * STEPS_PER_CHUNK * ratios.shape[1])
        self.backend.map(fill, even_spans(len(ratios), n_rows))
        return ratios

    def _deviations(self, rows: Any, profiles: Dense) -> Dense:
        exposures = self.exposures[rows]
        expected, noise = exposures @ profiles * self.fit.ratios[self.batches[rows]], self.spread.noise(exposures)
        given = self.observed[rows], expected, noise, self.freedom[rows], self.least_priors[rows]
        return self.backend.shrunk_ratios(*given, self.tuning.shrinkage)[0]
