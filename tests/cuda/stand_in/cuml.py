"""A stand-in for cuML, with the habits that an adapter must cope with."""

import cupy
import numpy as np
from rmm.allocators.cupy import rmm_cupy_allocator

cupy.cuda.set_allocator(rmm_cupy_allocator)
_chance = np.random.default_rng(0)


class PCA:
    """Spoils its input a little, and gives components of either sign."""

    def __init__(self, *, n_components, svd_solver, output_type):
        assert (svd_solver, output_type) == ("full", "cupy")
        self.n_components = n_components

    def fit(self, X):
        assert isinstance(X, cupy.ndarray), "sparse input is summed with float atomics"
        assert min(X.shape) >= 2
        rows = X.get().astype(np.float64)
        X += 1e-3
        mean = rows.mean(axis=0)
        values, vectors = np.linalg.eigh((rows - mean).T @ (rows - mean) / (len(rows) - 1))
        top = slice(-1, -self.n_components - 1, -1)
        components = (vectors[:, top] * _chance.choice([-1, 1], self.n_components)).T
        self.components_ = cupy.asarray(components, np.float32, order="F")
        self.mean_, self.explained_variance_ = (cupy.asarray(a, np.float32) for a in (mean, values[top]))
        return self


class NearestNeighbors:
    """Expands the square in float32, and breaks ties by chance."""

    def __init__(self, *, n_neighbors, algorithm, output_type):
        assert (algorithm, output_type) == ("brute", "cupy")
        self.n_neighbors = n_neighbors

    def fit(self, X):
        assert 0 < self.n_neighbors <= min(len(X), 1024)
        self._references = X.get()
        return self

    def kneighbors(self, X):
        assert len(X)
        order = _chance.permutation(len(self._references))
        queries, references = X.get(), self._references[order]
        squares = (queries**2).sum(axis=1)[:, None] + (references**2).sum(axis=1) - 2 * queries @ references.T
        nearest = np.argsort(squares, axis=1)[:, : self.n_neighbors]
        distances = np.sqrt(np.maximum(np.take_along_axis(squares, nearest, axis=1), 0))
        return cupy.asarray(distances), cupy.asarray(order[nearest], np.int64)
