"""The last small step: each trusted cluster's mean moves onto the mean of the reference cells around it.

Pairs hardly see a shift along a direction in which a cluster is itself wide, and they use only a sample.
"""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.clusters import group_means
from gpucorrect.methods.canek.shape import TINY, Floats, ramp, squared_lengths

REACH = 1.15
"""Cells count up to this many cluster radii from its centre."""
LONGEST_STEP = 0.22, 0.33
"""In radii. A longer step is no leftover: the reference holds other cells there."""
PRIOR_CELLS = 6


def settling_steps(backend: Backend, moved: Dense, labels: Indices, reference: Dense) -> Floats:
    """Clusters x dimensions, for all of a batch's cells as corrected so far."""
    n_clusters = int(labels.max()) + 1
    centers = group_means(backend, moved, labels, n_clusters)
    nearest, distances = _nearest_center(backend, moved, centers)
    counts = np.maximum(np.bincount(nearest, minlength=n_clusters), 1)
    radii = np.sqrt(np.bincount(nearest, distances**2, n_clusters) / counts + TINY)

    def around(points: Dense, nearest: Indices, distances: Floats) -> tuple[Floats, Indices]:
        regions = np.where(distances < REACH * radii[nearest], nearest, n_clusters)
        means = backend.to_host(group_means(backend, points, regions, n_clusters + 1))
        return means[:-1], np.bincount(regions, minlength=n_clusters + 1)[:-1]

    here, n_here = around(moved, nearest, distances)
    there, n_there = around(reference, *_nearest_center(backend, reference, centers))
    steps = there - here
    noise = 1 / np.maximum(n_here, 1) + 1 / np.maximum(n_there, 1)
    lengths = np.sqrt(np.maximum(squared_lengths(steps) / radii**2 - noise, 0))
    share = (n_here > 1) * n_there / (n_there + PRIOR_CELLS) * ramp(lengths, *LONGEST_STEP[::-1])
    return share[:, None] * steps


def _nearest_center(backend: Backend, points: Dense, centers: Dense) -> tuple[Indices, Floats]:
    rows, distances = backend.neighbors(points, centers, 1)
    return backend.to_host(rows)[:, 0], backend.to_host(distances)[:, 0]
