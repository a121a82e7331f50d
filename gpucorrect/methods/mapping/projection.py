"""Query cells in the atlas's embedding, and in a few further dimensions of their own.

A cell type that the atlas lacks differs from the rest along directions that the atlas's PCA never saw. Without those
it would land on a known type and pass for it.
"""

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.common.geometry import TINY
from gpucorrect.methods.design import Design
from gpucorrect.methods.mapping.frozen import Array, Frozen
from gpucorrect.methods.pca import fit_pca

OWN_DIMS = 14
OWN_COMPONENTS, OWN_SAMPLE = 30, 5000
OWN_WEIGHT = 0.6
"""They were picked for the query's variance, which overstates how much it differs from the atlas."""
ABOVE_NOISE = 1.3
"""Times the variance of the last component."""


def project(matrix: Matrix, columns: Indices, frozen: Frozen, design: Design, seed: int) -> tuple[Dense, Dense]:
    """The query's cells and the atlas's sketch. `columns` are the PCA genes' in `matrix`, or -1."""
    backend, present = matrix.backend, columns >= 0
    matrix, profiles = matrix.with_genes(columns[present]), frozen.profiles[:, frozen.pca_genes] - frozen.mean
    own = OWN_WEIGHT * _own_directions(matrix, frozen.loadings[present], design, seed)
    loadings = np.hstack([_completed(frozen.loadings, present, profiles), own])
    points = matrix.project(backend.asarray(loadings)) - backend.asarray(frozen.mean[present] @ loadings)
    return points, backend.asarray(np.hstack([frozen.points, (profiles[:, present] @ own)[frozen.groups]]))


def _own_directions(matrix: Matrix, known: Array, design: Design, seed: int) -> Array:
    _, loadings, variance = map(
        matrix.backend.to_host, fit_pca(matrix, design.sample(OWN_SAMPLE), OWN_COMPONENTS, seed)
    )
    spread, basis = (loadings * np.sqrt(variance)).astype(np.float64), np.linalg.qr(known.astype(np.float64))[0]
    directions, sizes, _ = np.linalg.svd(spread - basis @ (basis.T @ spread), full_matrices=False)
    real = sizes[:OWN_DIMS] ** 2 > ABOVE_NOISE * variance[-1] + 1e-6 * variance[0]
    return directions[:, :OWN_DIMS][:, real].astype(np.float32)


def _completed(loadings: Array, present: NDArray[np.bool_], profiles: Array) -> Array:
    """Loadings of the genes that are present, which stand in for the others as they do across the atlas's groups."""
    if present.all():
        return loadings
    partial = (profiles[:, present] @ loadings[present]).astype(np.float64)
    gram = partial.T @ partial
    ridge = (1e-2 * np.trace(gram) / len(gram) + TINY) * np.eye(len(gram))
    missing = np.linalg.solve(gram + ridge, partial.T @ (profiles[:, ~present] @ loadings[~present]))
    return (loadings[present] + loadings[present] @ missing).astype(np.float32)
