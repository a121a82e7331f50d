"""Truncated PCA by block Krylov iteration, for any device. It only multiplies by the data, so sparse stays sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh

from gpucorrect.backends.protocol import Backend, Components, Dense

EXTRA_DIRECTIONS = 6
KRYLOV_STEPS = 6


def krylov_pca(
    backend: Backend, times_gram: Callable[[Dense], Dense], mean: Dense, n_rows: int, n_components: int, seed: int
) -> Components:
    """PCA from `times_gram(q)`, which is `C.T @ C @ q` for the centred rows C."""
    xp, n_columns = backend.xp, len(mean)
    width = n_components + EXTRA_DIRECTIONS
    if n_columns <= width * KRYLOV_STEPS:
        basis = xp.eye(n_columns, dtype=np.float32)
        image = times_gram(basis)
    else:
        start = np.random.default_rng(seed).standard_normal((n_columns, width), dtype=np.float32)
        basis, image = _krylov_basis(backend, times_gram, times_gram(backend.asarray(start)))
    # The small problems are solved on the host, where they take less time than a GPU solver needs to start.
    small = backend.to_host(basis.T @ image)
    values, vectors = eigh(small, driver="evd", check_finite=False)
    top = slice(-1, -n_components - 1, -1)
    loadings = basis @ backend.asarray(vectors[:, top])
    variance = np.maximum(values[top], 0) / max(n_rows - 1, 1)
    return Components(mean, fix_signs(xp, loadings), backend.asarray(variance.astype(np.float32)))


def fix_signs(xp: Any, loadings: Dense) -> Dense:
    """Make each column's entry of largest magnitude positive."""
    flip = loadings.max(axis=0) < -loadings.min(axis=0)
    return xp.ascontiguousarray(xp.where(flip, -loadings, loadings))


def _krylov_basis(backend: Backend, times_gram: Callable[[Dense], Dense], block: Dense) -> tuple[Dense, Dense]:
    xp = backend.xp
    bases: list[Dense] = []
    images = []
    for step in range(KRYLOV_STEPS):
        known = xp.concatenate(bases, axis=1) if bases else None
        # Twice, because the first pass leaves rounding error that the scaling then magnifies.
        for _ in range(2):
            if known is not None:
                block = block - known @ (known.T @ block)
            block = _orthonormal(backend, block)
        if step and np.abs(backend.to_host(known.T @ block)).max() > 1e-3:  # type: ignore[union-attr]
            break  # the data has no further directions
        bases.append(block)
        block = times_gram(block)
        images.append(block)
    return xp.concatenate(bases, axis=1), xp.concatenate(images, axis=1)


def _orthonormal(backend: Backend, block: Dense) -> Dense:
    """Orthonormal columns with the same span; zero columns stand for directions that the block lacks."""
    wide = block.astype(np.float64)
    values, vectors = np.linalg.eigh(backend.to_host(wide.T @ wide))
    present = values > values[-1] * 1e-13
    scale = np.where(present, 1 / np.sqrt(np.where(present, values, 1)), 0)
    return (wide @ backend.asarray(vectors * scale)).astype(np.float32)
