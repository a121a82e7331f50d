"""The axes of the corrected embedding.

The batch effect took up leading components, so after the correction others should lead. Turning the embedding
changes no distance: it matters only to those who keep the first few dimensions.
"""

import numpy as np

from gpucorrect.backends.krylov import fix_signs
from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.common.geometry import TINY

AXES_SAMPLE = 5000
HEAVIEST = 16
"""The most that a remote cell may weigh, against outliers."""


def structure_axes(backend: Backend, points: Dense, n_neighbors: int) -> Dense:
    """A rotation that puts first the directions in which cells vary together with their neighbours.

    Noise is not shared with neighbours, so it comes last. Cells in sparse regions weigh more, or the fine detail of
    a common type would come before a rare type.
    """
    xp, k = backend.xp, min(n_neighbors, len(points) - 1)
    if not k:
        return xp.eye(points.shape[1], dtype=np.float32)
    rows, distances = backend.neighbors(points, None, k)
    spacing, centered = distances.mean(axis=1), points - points.mean(axis=0)
    weights = xp.minimum(spacing / (xp.sort(spacing)[len(points) // 2] + TINY), HEAVIEST**0.5) ** 2
    together = backend.to_host((centered * weights[:, None]).T @ xp.take(centered, rows, axis=0).sum(axis=1))
    axes = np.linalg.eigh((together + together.T).astype(np.float64))[1][:, ::-1]
    return backend.asarray(fix_signs(np, axes).astype(np.float32))
