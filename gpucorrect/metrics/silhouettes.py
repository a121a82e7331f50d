"""Silhouette widths of some cells, from their distances to all cells."""

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.metrics.local import Scores


def silhouette_widths(backend: Backend, points: Dense, cells: Indices, labelings: list[Indices]) -> list[Scores]:
    """For each labeling, the widths of those `cells` that have a label. One pass over the distances serves all."""
    members = [one_hot(codes) for codes in labelings]
    sums = _distance_sums(backend, points, cells, sp.hstack(members, format="csr"))
    ends = np.cumsum([part.shape[1] for part in members])
    return [
        _widths(part[:, codes[cells] >= 0].T, codes[cells][codes[cells] >= 0], np.bincount(codes[codes >= 0]))
        for part, codes in zip(np.split(sums, ends[:-1]), labelings, strict=True)
    ]


def one_hot(codes: Indices) -> sp.csr_matrix:
    """Cells x codes; the row of a negative code is empty."""
    known = codes >= 0
    values = np.ones(known.sum(), np.float32)
    return sp.csr_matrix((values, codes[known], np.r_[0, known.cumsum()]), shape=(len(codes), codes.max() + 1))


def _distance_sums(backend: Backend, points: Dense, cells: Indices, members: sp.csr_matrix) -> Scores:
    """Groups x cells."""
    xp = backend.xp
    queries = backend.take(points, cells)
    origin = queries.mean(axis=0)

    def extended(rows: Dense, scale: float, square_first: bool) -> Dense:
        """With its squared length and a 1 added to each row, one product gives squared distances."""
        rows = rows - origin
        extra = [(rows * rows).sum(axis=1, keepdims=True), xp.ones((len(rows), 1), np.float32)]
        return xp.concatenate([scale * rows, *(extra if square_first else extra[::-1])], axis=1)

    right = extended(queries, -2, False).T
    sums = xp.zeros((members.shape[1], len(cells)), np.float32)
    # A small part of a chunk, so that the passes over a tile stay in the CPU's cache.
    tile = max(backend.chunk_bytes() // (128 * len(cells)), 1)
    for first in range(0, len(points), tile):
        distances = extended(points[first : first + tile], 1, True) @ right
        xp.sqrt(xp.abs(distances, out=distances), out=distances)
        backend.grouped_sums(backend.asarray(members[first : first + tile].T.tocsr()), distances, out=sums)
    return backend.to_host(sums).astype(np.float64)


def _widths(sums: Scores, own: Indices, sizes: Indices) -> Scores:
    rows = np.arange(len(own))
    inside = sums[rows, own] / np.maximum(sizes[own] - 1, 1)
    means = sums / sizes
    means[rows, own] = np.inf
    outside = means.min(axis=1)
    larger = np.maximum(inside, outside)
    return np.divide(outside - inside, larger, out=np.zeros(len(own)), where=(sizes[own] > 1) & (larger > 0))
