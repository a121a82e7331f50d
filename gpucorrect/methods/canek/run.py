"""Canek from start to end, on a matrix or on an embedding. Each flavor is an estimator with these two entries."""

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.correction import Correction
from gpucorrect.methods.canek.diagnostics import diagnosed
from gpucorrect.methods.canek.joint import estimator as joint
from gpucorrect.methods.canek.paper import estimator as paper
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.design import Design

ESTIMATORS = {"calibrated": joint, "paper": paper}


def correct_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Correction:
    """`genes` drive the PCA."""
    return diagnosed(matrix.backend, design, ESTIMATORS[settings.flavor].from_matrix(matrix, genes, design, settings))


def correct_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Correction:
    """`points` may be overwritten. The paper flavor corrects `matrix` through the same pairs."""
    found = ESTIMATORS[settings.flavor].from_embedding(backend, points, matrix, design, settings)
    return diagnosed(backend, design, found)
