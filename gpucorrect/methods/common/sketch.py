"""Bounded samples of cells that keep rare populations."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices, Labels
from gpucorrect.methods.common.geometry import TINY
from gpucorrect.methods.common.segments import Segments

LANDMARKS = 64
FEWEST_CANDIDATES, MOST_CANDIDATES = 2, 20
"""For each rare cell. Between them, two cells in `LANDMARKS` are candidates."""


def sketch(backend: Backend, points: Dense, batches: Segments, size: int, n_rare: int) -> tuple[Labels, Segments]:
    """Rows of each batch: its first `size`, which are a fair sample, and `n_rare` from populations that are rare."""
    xp, large = backend.xp, batches.sizes > size + n_rare
    sampled = Segments(np.minimum(batches.sizes, size + n_rare))
    rows = backend.asarray(sampled.rows_from(batches.offsets[:-1]))
    if not (n_rare and large.any()):
        return rows, sampled

    def tails_only(sizes: Indices) -> Segments:
        """Each batch has two segments, its head and its tail."""
        return Segments(np.column_stack([0 * sizes, sizes]).ravel())

    n_later = large * (batches.sizes - size)
    parts = Segments(np.column_stack([batches.sizes - n_later, n_later]).ravel())
    landmarks = tails_only(large * min(LANDMARKS, size + n_rare))
    at_landmarks = backend.take(points, landmarks.rows_from(batches.offsets[:-1].repeat(2)))
    # The second nearest, so that a population is not passed over because one landmark fell in it.
    remoteness = backend.segment_neighbors(points, parts.offsets, at_landmarks, landmarks.offsets, 2)[1][:, 1]
    n_remote = np.clip(2 * batches.sizes // LANDMARKS, FEWEST_CANDIDATES * n_rare, MOST_CANDIDATES * n_rare)
    remote = tails_only(np.minimum(n_remote, n_later))
    candidates = _largest(backend, remoteness, parts, remote)

    # Noisy cells are remote too, but they are as far from each other as from the landmarks.
    spacing = backend.segment_neighbors(xp.take(points, candidates, axis=0), remote.offsets, None, remote.offsets, 2)[1]
    remoteness, rare = remoteness[candidates], tails_only(large * n_rare)
    rarest = _largest(backend, remoteness / (remoteness + spacing[:, 1] + TINY), remote, rare)
    rows[backend.asarray(rare.rows_from(sampled.offsets[:-1].repeat(2) + size))] = candidates[rarest].astype(np.int32)
    return rows, sampled


def sketch_one(backend: Backend, points: Dense, size: int) -> Indices:
    """The same for a single set, on the host, with up to a tenth more cells for rare populations."""
    return backend.to_host(sketch(backend, points, Segments(np.array([len(points)])), size, size // 10)[0])


def _largest(backend: Backend, values: Dense, batches: Segments, chosen: Segments) -> Labels:
    """The rows of each batch's largest values, which are not negative: as many as it has in `chosen`."""
    keys = (backend.asarray(batches.owners).astype(np.int64) << 32) - backend.xp.ascontiguousarray(values).view(
        np.int32
    )
    return backend.xp.argsort(keys)[backend.asarray(chosen.rows_from(batches.offsets[:-1]))]
