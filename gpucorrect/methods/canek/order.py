"""Hierarchical order: the batch with most pairs in the first three components goes next."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense

ORDER_DIMS = 3


def rank_by_pairs(
    backend: Backend, reference: Dense, samples: list[Dense], sizes: list[int], n_neighbors: int
) -> list[int]:
    """Places in `samples`, best first. A sample's pairs are scaled up to the size of its batch."""
    counts = []
    for sample, size in zip(samples, sizes, strict=True):
        pairs = backend.mutual_pairs(sample, reference, min(n_neighbors, len(reference)), min(n_neighbors, len(sample)))
        counts.append(len(pairs) * size / len(sample))
    return np.argsort(-np.array(counts), kind="stable").tolist()
