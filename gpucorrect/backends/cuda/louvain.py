"""Louvain clusters of many small graphs, in one launch."""

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.cpu.louvain import RESOLUTION_STEPS
from gpucorrect.backends.cuda.arrays import upload
from gpucorrect.backends.cuda.launch import launch
from gpucorrect.backends.protocol import Indices, Labels


def segment_louvain(neighbors: Labels, offsets: Indices, resolutions: NDArray[np.float64]) -> Labels:
    (n, k), n_segments = neighbors.shape, len(resolutions)
    starts, steps = upload(offsets, np.rint(resolutions * RESOLUTION_STEPS))
    room, labels = cp.empty(n * (2 * k + 7) + 8 * n_segments, np.int32), cp.empty(n, np.int32)
    launch("louvain", n_segments, neighbors, k, starts, n_segments, steps, room, labels)
    return labels
