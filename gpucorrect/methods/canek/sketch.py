"""Bounded samples of cells that keep rare populations."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices

REFERENCE_FACTOR = 1.5
LANDMARKS = 64
RARE_SHARE = 0.1
RARE_CONTRAST = 1.2
"""How much nearer a rare cell is to its own kind than to the common cells."""


def sample_size(n_cells: int) -> int:
    """Pairing costs the product of two samples' sizes, so a square root keeps it linear in cells."""
    return max(int(14 * np.sqrt(n_cells)), 800)


def reference_size(n_query_cells: int) -> int:
    return int(REFERENCE_FACTOR * sample_size(n_query_cells))


def sketch(backend: Backend, points: Dense, size: int) -> Indices:
    """The first rows, which are a fair sample, and cells of populations that are rare among all the rows."""
    n = len(points)
    if n <= size * (1 + RARE_SHARE):
        return np.arange(n)
    landmarks = backend.take(points, np.linspace(0, n - 1, LANDMARKS).astype(np.int64))
    # The second nearest, so that a population is not passed over because one landmark fell in it.
    remoteness = backend.to_host(backend.neighbors(points, landmarks, 2)[1])[:, 1]
    n_rare = int(RARE_SHARE * size)
    n_remote = min(max(2 * n_rare, n // 50), n - 1)
    remote = np.sort(np.argpartition(-remoteness, n_remote)[:n_remote])
    # Noisy cells are remote too, but they are as far from each other as from the landmarks.
    spacing = backend.to_host(backend.neighbors(backend.take(points, remote), None, 2)[1])[:, 1]
    contrast = remoteness[remote] / (spacing + 1e-3 * remoteness.mean() + 1e-20) * (remote >= size)
    rarest = np.argsort(-contrast, kind="stable")[:n_rare]
    return np.concatenate([np.arange(size), np.sort(remote[rarest[contrast[rarest] > RARE_CONTRAST]])])
