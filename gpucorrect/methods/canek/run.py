"""Canek from start to end, on a matrix or on an embedding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Components, Dense, Indices, Sparse
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.axes import AXES_SAMPLE, structure_axes
from gpucorrect.methods.canek.diagnostics import diagnose
from gpucorrect.methods.canek.genes import Basis, fill_vectors
from gpucorrect.methods.canek.integration import integrate
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.spaces import FixedSpace, RefittedSpace
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_pca, pca_sample, pca_scores


@dataclass(frozen=True)
class Correction:
    embedding: Dense
    weights: Sparse
    vectors: Dense | None
    """Clusters x genes."""
    diagnostics: dict[str, Any]
    components: Components | None = None
    """What takes corrected expression to the embedding, if it was made from expression."""

    @classmethod
    def of(
        cls,
        design: Design,
        ledger: Ledger,
        weights: sp.csr_matrix,
        embedding: Dense,
        shifts: Dense,
        vectors: Dense | None,
    ) -> "Correction":
        diagnostics = diagnose(design, ledger, weights, embedding, shifts)
        return cls(embedding, ledger.backend.asarray(weights), vectors, diagnostics)


def correct_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Correction:
    """`genes` drive the PCA. The embedding is the corrected expression of those genes, in its leading components."""
    backend = matrix.backend
    if settings.pca_per_merge:
        refitted = RefittedSpace(matrix, genes, settings)
        ledger = integrate(refitted, design, settings)
        rows = design.sample(design.n_cells)
        scores, shifts, components = refitted.scores(rows, settings.n_pcs)
        embedding = backend.take(scores, np.argsort(rows))
        found = Correction.of(design, ledger, ledger.weights(), embedding, shifts, refitted.vectors)
        return replace(found, components=components)

    variable = matrix.with_genes(genes)
    components = fit_pca(variable, pca_sample(design), settings.n_pcs, settings.seed)
    space = FixedSpace(backend, pca_scores(variable, components))
    ledger = integrate(space, design, settings)
    weights = ledger.weights()
    vectors = _gene_vectors(matrix, ledger, weights, Basis(genes, components.loadings))
    rotation = structure_axes(backend, backend.take(space.points, design.sample(AXES_SAMPLE)))
    embedding, shifts = backend.project(space.points, rotation), ledger.shifts() @ rotation
    found = Correction.of(design, ledger, weights, embedding, shifts, vectors)
    return replace(found, components=components._replace(loadings=components.loadings @ rotation))


def correct_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Correction:
    """Correct `points` in place, and `matrix` through the same pairs."""
    ledger = integrate(FixedSpace(backend, points), design, settings)
    weights = ledger.weights()
    vectors = None if matrix is None else _gene_vectors(matrix, ledger, weights, None)
    return Correction.of(design, ledger, weights, points, ledger.shifts(), vectors)


def _gene_vectors(matrix: Matrix, ledger: Ledger, weights: sp.csr_matrix, basis: Basis | None) -> Dense:
    vectors = matrix.backend.xp.zeros((ledger.n_clusters, matrix.shape[1]), np.float32)
    fill_vectors(matrix, ledger.steps, weights, vectors, basis)
    return vectors
