"""The default flavor, from a matrix or an embedding to its estimate."""

from dataclasses import replace

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.arms.replicates import find_replicates
from gpucorrect.methods.canek.correction import Estimate
from gpucorrect.methods.canek.joint.alignment import Aligner
from gpucorrect.methods.canek.joint.axes import AXES_SAMPLE, structure_axes
from gpucorrect.methods.canek.joint.between_arms import shifts_between_arms
from gpucorrect.methods.canek.joint.schedule import plan
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_pca, pca_sample, pca_scores

WORKSPACE_BYTES = 1 << 30
"""For the tiles of links, beside the arrays that have a row for each cell."""


def from_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Estimate:
    backend, variable = matrix.backend, matrix.with_genes(genes)
    components = fit_pca(variable, pca_sample(design), settings.n_pcs, settings.seed)
    found = from_embedding(backend, pca_scores(variable, components), None, design, settings)
    sample = backend.take(found.embedding, design.sample(AXES_SAMPLE))
    rotation = structure_axes(backend, sample, settings.tuning.axes_neighbors)
    return replace(
        found,
        embedding=backend.project(found.embedding, rotation),
        shifts=found.shifts @ rotation,
        centers=found.centers @ rotation,
        components=components._replace(loadings=components.loadings @ rotation),
    )


def from_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Estimate:
    """`points` is overwritten. Genes have a model of their own, so `matrix` is not read."""
    schedule = plan(design, settings.seed, settings.tuning)
    ordered = backend.take(points, schedule.rows)
    backend.reserve(points.nbytes + WORKSPACE_BYTES)
    aligner = Aligner(backend, ordered, schedule, settings, points)
    found, n_moving = aligner.align(schedule), aligner.weights.shape[1]
    shifts, kept = found.shifts, None
    if (replicates := find_replicates(design)) is not None:
        further, kept = shifts_between_arms(aligner, shifts, design, replicates)
        shifts = shifts + further

    places = np.empty(len(ordered), np.int32)
    places[schedule.rows] = np.arange(len(ordered))
    moved = backend.apply(ordered, aligner.weights, shifts[:n_moving], points)
    backend.xp.take(moved, backend.asarray(places), axis=0, out=ordered)
    weights, centers = backend.take(aligner.weights, places), aligner.clusters.centers[:n_moving]
    return Estimate(ordered, weights, shifts[:n_moving], centers, *aligner.facts(found, schedule), kept=kept)
