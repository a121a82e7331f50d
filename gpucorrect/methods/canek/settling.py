"""The last small step: each trusted cluster's mean moves onto the mean of the reference cells around it.

Pairs hardly see a shift along a direction in which a cluster is itself wide, and they use only a sample.
"""

import numpy as np

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.clusters import Clusters, averaging_matrix
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import TINY, Floats, ramp, squared_lengths

REACH = 1.15
"""Cells count up to this many cluster radii from its centre."""
LONGEST_STEP = 0.22, 0.33
"""In radii. A longer step is no leftover: the reference holds other cells there."""
PRIOR_CELLS = 6


def settling_steps(backend: Backend, moved: Dense, batches: Runs, clusters: Clusters, reference: Dense) -> Floats:
    """Clusters x dimensions, for all of the batches' cells as corrected so far."""
    n_clusters = len(clusters.centers)
    centers = backend.grouped_sums(backend.asarray(averaging_matrix(clusters.labels, n_clusters)), moved)
    nearest, distances = _nearest_centers(backend, [moved[span] for span in batches.spans], centers, clusters.runs)
    counts = np.maximum(np.bincount(nearest, minlength=n_clusters), 1)
    radii = np.sqrt(np.bincount(nearest, distances**2, n_clusters) / counts + TINY)

    def around(points: Dense, nearest: Indices, distances: Floats) -> tuple[Floats, Indices]:
        inside = np.flatnonzero(distances < REACH * radii[nearest])
        regions = averaging_matrix(nearest[inside], n_clusters)
        rows = (inside % len(points)).astype(np.int32)[regions.indices]  # each batch goes through the whole reference
        averaging = csr(regions.data, rows, regions.indptr, (n_clusters, len(points)))
        return backend.to_host(backend.grouped_sums(backend.asarray(averaging), points)), np.diff(regions.indptr)

    here, n_here = around(moved, nearest, distances)
    there, n_there = around(reference, *_nearest_centers(backend, [reference] * len(batches), centers, clusters.runs))
    steps = there - here
    noise = 1 / np.maximum(n_here, 1) + 1 / np.maximum(n_there, 1)
    lengths = np.sqrt(np.maximum(squared_lengths(steps) / radii**2 - noise, 0))
    share = (n_here > 1) * n_there / (n_there + PRIOR_CELLS) * ramp(lengths, *LONGEST_STEP[::-1])
    return share[:, None] * steps


def _nearest_centers(backend: Backend, points: list[Dense], centers: Dense, runs: Runs) -> tuple[Indices, Floats]:
    """For each batch's points, among that batch's centres."""
    found = backend.map(lambda i: backend.neighbors(points[i], centers[runs.spans[i]], 1), range(len(runs)))
    rows, distances = (backend.to_host(backend.xp.concatenate(part))[:, 0] for part in zip(*found, strict=True))
    return rows + np.repeat(runs.offsets[:-1], Runs.of(points).sizes), distances
