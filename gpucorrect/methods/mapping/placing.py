"""Each query batch is one merge with the frozen sketch."""

from dataclasses import replace
from functools import cache

import numpy as np

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.calibration import geometric_median_shares
from gpucorrect.methods.canek.clusters import group_means, leading
from gpucorrect.methods.canek.genes import fill_vectors, over_all_genes
from gpucorrect.methods.canek.integration import reference_size
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.run import Correction, finish, stacked_shifts
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.shape import Floats, squared_lengths
from gpucorrect.methods.canek.sketch import sketch
from gpucorrect.methods.canek.spaces import FixedSpace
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
    space, settings = (
        FixedSpace(backend, query),
        replace(settings.for_batches(len(design.batches)), cluster_dims=query.shape[1]),
    )
    # The atlas's groups count as clusters already corrected, and its sketch as cells that follow the query's.
    ledger, novelty = Ledger(n_cells + len(frozen.points)), []
    sketch_of = cache(lambda size: sketch(backend, atlas, size))
    for code, batch in track(enumerate(design.batches), "Mapping batches", len(design.batches)):
        points, chosen = backend.take(query, batch.rows), sketch_of(reference_size(len(batch.rows)))
        found = merge(backend, points, backend.take(atlas, chosen), settings)
        space.move(batch.rows, points, found, ledger)
        novelty.append(_standing_out(backend, points, found.clusters.labels, n_dims))
        found = replace(found, shifts=leading(backend, found.shifts, n_dims))
        ledger.add(backend, code, batch.rows, n_cells + chosen, found)
    vectors, weights = _gene_vectors(matrix, columns, frozen, ledger), ledger.weights()[:n_cells]
    embedding, shifts = leading(backend, space.points, n_dims), stacked_shifts(backend, ledger)
    return finish(backend, design, ledger, weights, embedding, shifts, vectors), np.concatenate(novelty)


def _standing_out(backend: Backend, points: Dense, labels: Indices, n_known: int) -> Floats:
    """Each cluster's distance from the batch's typical one, in the dimensions past the first `n_known`."""
    centers = backend.to_host(group_means(backend, points, labels))[:, n_known:].astype(np.float64) / OWN_WEIGHT
    shares = geometric_median_shares(centers, np.sqrt(np.bincount(labels)))
    return np.sqrt(squared_lengths(centers - shares @ centers))


def _gene_vectors(matrix: Matrix, columns: Indices, frozen: Frozen, ledger: Ledger) -> Dense:
    backend, shared, n_groups = matrix.backend, np.flatnonzero(columns >= 0), len(frozen.profiles)
    starts = np.concatenate([np.zeros(matrix.shape[0], np.int64), np.arange(len(frozen.groups) + 1)])
    weights = csr(np.ones(len(frozen.groups), np.float32), frozen.groups, starts, (ledger.n_cells, n_groups))
    vectors = backend.xp.zeros((n_groups + ledger.n_clusters, len(shared)), np.float32)
    vectors[:n_groups] = backend.asarray(frozen.profiles[:, shared])
    steps = [
        replace(step, clusters=slice(n_groups + step.clusters.start, n_groups + step.clusters.stop))
        for step in ledger.steps
    ]
    fill_vectors(matrix.with_genes(columns[shared]), steps, weights, vectors, _loadings(backend, frozen, shared))
    over_all = backend.xp.zeros((ledger.n_clusters, matrix.shape[1]), np.float32)
    over_all[:, backend.asarray(columns[shared])] = vectors[n_groups:]
    return over_all


def _loadings(backend: Backend, frozen: Frozen, shared: Indices) -> Dense | None:
    """Over the shared genes, if those span the whole embedding."""
    if not np.isin(frozen.pca_genes, shared).all():
        return None
    places = np.searchsorted(shared, frozen.pca_genes)
    return over_all_genes(backend, backend.asarray(frozen.loadings), places, len(shared))
