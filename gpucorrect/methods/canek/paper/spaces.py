"""Where cells are paired: one embedding for all merges, or a new PCA for each."""

from typing import Protocol

import numpy as np

from gpucorrect.backends.protocol import Backend, Components, Dense, Indices
from gpucorrect.matrix import Matrix, open_matrix
from gpucorrect.methods.canek.paper.genes import fill_vectors
from gpucorrect.methods.canek.paper.ledger import Ledger
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.design import Design
from gpucorrect.methods.pca import fit_block

CELLS_PER_COMPONENT, MOST_CELLS_IN_FIT = 1000, 20_000
MOST_VALUES_IN_FIT = 1 << 26
"""Fixed, since a sample sized by free memory would make the result depend on it."""


class Space(Protocol):
    backend: Backend

    def embed(self, groups: list[Indices], n_dims: int | None = None) -> list[Dense]:
        """Coordinates of groups of cells, as corrected so far, that can be compared with each other."""

    def move(self, ledger: Ledger) -> None:
        """Take in the last entry of `ledger`."""


class FixedSpace:
    """An embedding, corrected in place."""

    def __init__(self, backend: Backend, points: Dense) -> None:
        self.backend, self.points = backend, points

    def embed(self, groups: list[Indices], n_dims: int | None = None) -> list[Dense]:
        return [self.backend.xp.ascontiguousarray(self.backend.take(self.points, rows)[:, :n_dims]) for rows in groups]

    def move(self, ledger: Ledger) -> None:
        backend, entry = self.backend, ledger.entries[-1]
        points = backend.take(self.points, entry.rows)
        self.points[backend.asarray(entry.rows)] = backend.apply(points, backend.asarray(entry.weights), entry.shifts)


class RefittedSpace:
    """The PCA of the cells at hand. Their corrected expression is never held: it is the input plus a low-rank term."""

    def __init__(self, matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> None:
        if not matrix.source.in_memory:  # every merge makes passes of its own
            matrix = open_matrix(matrix.take(np.arange(matrix.shape[0])), matrix.backend)
        self.backend, self._matrix, self._genes, self._settings = matrix.backend, matrix, genes, settings
        self.vectors = self.backend.xp.empty((0, matrix.shape[1]), np.float32)
        self._weights = Ledger(self.backend, matrix.shape[0]).weights()
        self._is_cell = design.informative()

    def embed(self, groups: list[Indices], n_dims: int | None = None) -> list[Dense]:
        rows = np.concatenate(groups)
        points = self.scores(rows, n_dims or self._settings.n_pcs)[0]
        ends = np.cumsum([len(group) for group in groups]).tolist()
        return [points[end - len(group) : end] for group, end in zip(groups, ends, strict=True)]

    def scores(self, rows: Indices, n_dims: int) -> tuple[Dense, Dense, Components]:
        """The corrected cells in their own PCA, every cluster's vector in it, and that PCA."""
        backend, matrix = self.backend, self._matrix.with_genes(self._genes)
        vectors, weights = backend.take(self.vectors, columns=self._genes), self._weights[rows]
        most = max(min(CELLS_PER_COMPONENT * n_dims, MOST_CELLS_IN_FIT, MOST_VALUES_IN_FIT // matrix.shape[1]), 2000)
        cells = np.flatnonzero(self._is_cell[rows])
        fitted = cells[np.linspace(0, len(cells) - 1, min(len(cells), most)).astype(np.int64)]
        sample = matrix.take(rows[fitted])
        if weights.nnz:
            sample = backend.apply(sample, backend.asarray(weights[fitted]), vectors)
        components = fit_block(backend, sample, n_dims, self._settings.seed)
        if 4 * len(rows) < matrix.shape[0]:
            scores = backend.project(matrix.take(rows), components.loadings)
        else:
            scores = backend.take(matrix.project(components.loadings), rows)
        scores -= components.mean @ components.loadings
        shifts = vectors @ components.loadings
        return backend.apply(scores, backend.asarray(weights), shifts) if weights.nnz else scores, shifts, components

    def move(self, ledger: Ledger) -> None:
        room = self.backend.xp.empty((ledger.n_clusters - len(self.vectors), self.vectors.shape[1]), np.float32)
        self.vectors, self._weights = self.backend.stack([self.vectors, room]), ledger.weights()
        fill_vectors(self._matrix, [ledger.steps.pop()], self._weights, self.vectors)
