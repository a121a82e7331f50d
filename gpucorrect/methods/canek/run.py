"""Canek from start to end, on a matrix or on an embedding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Components, Dense, Indices, Sparse
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.axes import AXES_SAMPLE, structure_axes
from gpucorrect.methods.canek.clusters import averaging_matrix
from gpucorrect.methods.canek.diagnostics import diagnose
from gpucorrect.methods.canek.genes import fill_vectors, over_all_genes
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


def correct_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Correction:
    """`genes` drive the PCA. The embedding is the corrected expression of those genes, in its leading components."""
    backend = matrix.backend
    if settings.pca_per_merge:
        refitted = RefittedSpace(matrix, genes, settings)
        ledger = integrate(refitted, design, settings)
        rows = design.sample(design.n_cells)
        scores, shifts, components = refitted.scores(rows, settings.n_pcs)
        embedding = backend.take(scores, np.argsort(rows))
        found = finish(backend, design, ledger, ledger.weights(), embedding, shifts, refitted.vectors)
        return replace(found, components=components)

    variable = matrix.with_genes(genes)
    components = fit_pca(variable, pca_sample(design), settings.n_pcs, settings.seed)
    space = FixedSpace(backend, pca_scores(variable, components))
    ledger = integrate(space, design, settings)
    weights = ledger.weights()
    loadings = over_all_genes(backend, components.loadings, genes, matrix.shape[1])
    vectors = _gene_vectors(matrix, ledger, weights, loadings)
    rotation = structure_axes(backend, backend.take(space.points, design.sample(AXES_SAMPLE)))
    embedding, shifts = backend.project(space.points, rotation), stacked_shifts(backend, ledger) @ rotation
    found = finish(backend, design, ledger, weights, embedding, shifts, vectors)
    return replace(found, components=components._replace(loadings=components.loadings @ rotation))


def correct_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Correction:
    """Correct `points` in place, and `matrix` through the same pairs."""
    ledger = integrate(FixedSpace(backend, points), design, settings)
    weights = ledger.weights()
    vectors = None if matrix is None else _gene_vectors(matrix, ledger, weights, None)
    return finish(backend, design, ledger, weights, points, stacked_shifts(backend, ledger), vectors)


def stacked_shifts(backend: Backend, ledger: Ledger) -> Dense:
    return backend.stack([entry.shifts for entry in ledger.entries])


def _gene_vectors(matrix: Matrix, ledger: Ledger, weights: sp.csr_matrix, loadings: Dense | None) -> Dense:
    vectors = matrix.backend.xp.zeros((ledger.n_clusters, matrix.shape[1]), np.float32)
    fill_vectors(matrix, ledger.steps, weights, vectors, loadings)
    return vectors


def finish(
    backend: Backend,
    design: Design,
    ledger: Ledger,
    host_weights: sp.csr_matrix,
    embedding: Dense,
    shifts: Dense,
    vectors: Dense | None,
) -> Correction:
    labels, first = np.full(design.n_cells, ledger.n_clusters), 0
    for entry in ledger.entries:
        labels[entry.rows] = first + entry.labels
        first += len(entry.pairs)
    averaging, host_shifts = averaging_matrix(labels, ledger.n_clusters + 1)[:-1], backend.to_host(shifts)
    centers = backend.to_host(backend.grouped_sums(backend.asarray(averaging), embedding))
    centers = centers - (averaging @ host_weights) @ host_shifts
    diagnostics = diagnose(design, ledger.entries, centers, host_shifts)
    return Correction(embedding, backend.asarray(host_weights), vectors, diagnostics)
