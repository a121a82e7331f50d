"""Ridge regression on the genes of the atlas's sketch. The sketch is bounded, so this runs on the host."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Block, Indices
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.common.geometry import TINY, Floats, squared_lengths
from gpucorrect.methods.mapping.tuning import TUNING

TILE_CELLS, TILES_AT_ONCE = 1024, 8
JUDGING_CELLS = 500


@dataclass(frozen=True)
class Predictors:
    values: Block
    """Cells x genes, dense or CSR."""

    def of_cells(self, cells: Indices) -> "Predictors":
        """`cells` ascend. All of them keep the Gram matrix."""
        return self if len(cells) == self.values.shape[0] else Predictors(self.values[cells])

    @cached_property
    def _moments(self) -> Floats:
        n_cells = self.values.shape[0]
        return get_backend("cpu").column_moments(self.values, np.zeros(n_cells, np.int32), 1)[:, 0] / n_cells

    @property
    def mean(self) -> Floats:
        return self._moments[0].astype(np.float32)

    @cached_property
    def used(self) -> Indices:
        """The genes that vary most."""
        return np.sort(np.argsort(self._moments[0] ** 2 - self._moments[1], kind="stable")[: TUNING.most_genes])

    @cached_property
    def covariance(self) -> Floats:
        """Of the `used` genes."""

        def gram(span: slice) -> Floats:
            rows = self._centered(span)
            return rows.T @ rows

        spans = even_spans(self.values.shape[0], TILE_CELLS)
        total: Any = 0
        for some in even_spans(len(spans), TILES_AT_ONCE):
            total = sum(get_backend("cpu").map(gram, spans[some]), total)
        return total / self.values.shape[0]

    @property
    def genes_per_cell(self) -> float:
        return len(self.used) / self.values.shape[0]

    def factor(self, penalties: Floats | float) -> Floats:
        """The lower Cholesky factor of the penalised covariance."""
        penalized, diagonal = self.covariance.copy(), np.diag_indices(len(self.used))
        # The floor is for constant genes, and for the rounding of float32.
        penalized[diagonal] += penalties + 1e-3 * self.covariance.diagonal().mean() + 1e-12
        return cholesky(penalized.T, lower=True, overwrite_a=True, check_finite=False)

    def covariances_with(self, targets: Floats) -> Floats:
        """Genes x targets, from cells x targets."""
        return np.asarray(self.values.T @ (targets - targets.mean(axis=0)).astype(np.float32)) / len(targets)

    def solve(self, factor: Floats, covariances: Floats) -> Floats:
        """Genes x targets of coefficients, which are zero for genes that are not used."""
        coefficients = np.zeros(covariances.shape, np.float32)
        coefficients[self.used] = cho_solve((factor, True), covariances[self.used], check_finite=False)
        return coefficients

    def predict(self, coefficients: Floats) -> Floats:
        return get_backend("cpu").project(self.values, np.ascontiguousarray(coefficients)) - self.mean @ coefficients

    def leverages(self, factor: Floats, cells: Indices) -> Floats:
        """The weight of each cell's own target in its prediction."""

        def squares(span: slice) -> Floats:
            whitened = solve_triangular(factor, self._centered(cells[span]).T, lower=True, check_finite=False)
            return squared_lengths(np, whitened.T)

        parts = get_backend("cpu").map(squares, even_spans(len(cells), TILE_CELLS // 2))
        return (1 + np.concatenate(parts)) / self.values.shape[0]

    def _centered(self, cells: Indices | slice) -> Floats:
        host = get_backend("cpu")
        return host.dense(host.take(self.values[cells], columns=self.used)) - self.mean[self.used]


def embedding_loadings(genes: Predictors, embedding: Floats) -> Floats:
    """Genes x dimensions: the linear map that best gives an embedding which another method made.

    That may or may not have scaled the genes, so both penalties are tried on cells that are left out.
    """
    variances, covariances = genes.covariance.diagonal(), genes.covariances_with(embedding)
    centered, cells, fits = embedding - embedding.mean(axis=0), np.arange(min(len(embedding), JUDGING_CELLS)), []
    for penalties in (variances, variances.mean()):
        factor = genes.factor(TUNING.embedding_ridge * genes.genes_per_cell * penalties)
        fitted = genes.predict(loadings := genes.solve(factor, covariances))
        errors = (centered - fitted)[cells] / np.maximum(1 - genes.leverages(factor, cells), 1e-6)[:, None]
        # The penalty draws all cells towards the mean, and one factor for each dimension undoes that.
        gains = (fitted * centered).sum(axis=0) / ((fitted**2).sum(axis=0) + TINY)
        fits.append((np.square(errors).sum(), (loadings * gains).astype(np.float32)))
    return min(fits, key=lambda fit: fit[0])[1]
