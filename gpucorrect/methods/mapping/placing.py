"""Each query batch is one merge with the frozen sketch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.calibration import geometric_median_shares
from gpucorrect.methods.canek.clusters import Clusters, group_means, leading
from gpucorrect.methods.canek.genes import Basis, fill_vectors
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.run import Correction
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.shape import Floats, squared_lengths, weighted_mean
from gpucorrect.methods.canek.sketch import sketch
from gpucorrect.methods.canek.spaces import FixedSpace
from gpucorrect.methods.canek.waves import Wave
from gpucorrect.methods.design import Design
from gpucorrect.methods.mapping.frozen import Frozen
from gpucorrect.methods.mapping.projection import OWN_WEIGHT, project
from gpucorrect.progress import track


def place(
    matrix: Matrix, columns: Indices, frozen: Frozen, design: Design, settings: Settings
) -> tuple[Correction, Floats]:
    """The correction, and how far each cluster stands out along directions that the atlas does not have.

    `columns` gives each atlas gene's column of `matrix`, or -1. Genes that the atlas lacks are left as they are.
    """
    backend, n_cells, n_dims = matrix.backend, design.n_cells, frozen.points.shape[1]
    query, atlas = project(matrix, columns[frozen.pca_genes], frozen, design, settings.seed)
    settings = replace(settings.for_batches(len(design.batches)), cluster_dims=query.shape[1])
    space = FixedSpace(backend, leading(backend, query, n_dims).copy())
    # The atlas's groups count as clusters already corrected, and its sketch as cells that follow the query's.
    ledger, novelty = Ledger(backend, n_cells + len(frozen.points)), []
    sketch_of = cache(lambda size: sketch(backend, atlas, size))
    waves = list(_waves(design))
    for wave in track(waves, "Mapping batches", len(waves)):
        points, chosen = backend.take(query, wave.rows), sketch_of(wave.reference_size)
        found = merge(backend, points, wave.runs, backend.take(atlas, chosen), settings, ledger.evidence)
        novelty.append(_standing_out(backend, points, found.pairing.clusters, n_dims))
        found = replace(found, shifts=leading(backend, found.shifts, n_dims))
        ledger.add(wave.codes, wave.rows, n_cells + chosen, found, np.ones(len(wave.codes), bool))
        space.move(ledger)
    vectors, weights = _gene_vectors(matrix, columns, frozen, ledger), ledger.weights()[:n_cells]
    return Correction.of(design, ledger, weights, space.points, ledger.shifts(), vectors), np.concatenate(novelty)


def _waves(design: Design) -> Iterator[Wave]:
    waiting = list(range(len(design.batches)))
    while waiting:
        yield (wave := Wave(design, waiting))
        waiting = [code for code in waiting if code not in wave.codes]


def _standing_out(backend: Backend, points: Dense, clusters: Clusters, n_known: int) -> Floats:
    """Each cluster's distance from its batch's typical one, in the dimensions past the first `n_known`."""
    centers = backend.to_host(group_means(backend, points, clusters.labels))[:, n_known:].astype(np.float64)
    centers, sizes = clusters.runs.padded(centers / OWN_WEIGHT), clusters.runs.padded(np.bincount(clusters.labels))
    typical = weighted_mean(geometric_median_shares(centers, np.sqrt(sizes)), centers)
    return np.sqrt(squared_lengths(centers - typical))[clusters.runs.present]


def _gene_vectors(matrix: Matrix, columns: Indices, frozen: Frozen, ledger: Ledger) -> Dense:
    backend, shared, n_groups = matrix.backend, np.flatnonzero(columns >= 0), len(frozen.profiles)
    starts = np.concatenate([np.zeros(matrix.shape[0], np.int64), np.arange(len(frozen.groups) + 1)])
    weights = csr(np.ones(len(frozen.groups), np.float32), frozen.groups, starts, (ledger.n_cells, n_groups))
    vectors = backend.xp.zeros((n_groups + ledger.n_clusters, len(shared)), np.float32)
    vectors[:n_groups] = backend.asarray(frozen.profiles[:, shared])
    steps = [replace(step, first=n_groups + step.first) for step in ledger.steps]
    fill_vectors(matrix.with_genes(columns[shared]), steps, weights, vectors, _basis(backend, frozen, shared))
    over_all = backend.xp.zeros((ledger.n_clusters, matrix.shape[1]), np.float32)
    over_all[:, backend.asarray(columns[shared])] = vectors[n_groups:]
    return over_all


def _basis(backend: Backend, frozen: Frozen, shared: Indices) -> Basis | None:
    """Among the shared genes, if those span the whole embedding."""
    if not np.isin(frozen.pca_genes, shared).all():
        return None
    return Basis(np.searchsorted(shared, frozen.pca_genes), backend.asarray(frozen.loadings))
