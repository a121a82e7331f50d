"""Sums and means over groups of rows, by labels that stay on the device."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Labels, Sparse


def group_sizes(groups: Sparse) -> Dense:
    """From `Backend.grouping`, as float32."""
    return (groups.indptr[1:] - groups.indptr[:-1]).astype(np.float32)


def group_means(backend: Backend, points: Dense, labels: Labels, n_groups: int) -> tuple[Dense, Dense]:
    """Groups x dimensions, and each group's size. An empty group gets zeros."""
    groups = backend.grouping(labels, n_groups)
    sizes = group_sizes(groups)
    return backend.grouped_sums(groups, points) / backend.xp.maximum(sizes, 1)[:, None], sizes
