"""The axes of the corrected embedding.

The batch effect took up leading components, so after the correction others should lead. Turning the embedding
changes no distance: it matters only to those who keep the first few dimensions.
"""

import numpy as np

from gpucorrect.backends.host import csr
from gpucorrect.backends.krylov import fix_signs
from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.canek.shape import TINY

AXES_SAMPLE = 5000
NEIGHBORS = 10


def structure_axes(backend: Backend, points: Dense) -> Dense:
    """A rotation that puts first the directions in which cells vary together with their neighbours.

    Noise is not shared with neighbours, so it comes last. Cells in sparse regions weigh more, or the fine detail of
    a common type would come before a rare type.
    """
    k = min(NEIGHBORS, len(points) - 1)
    rows, distances = map(backend.to_host, backend.neighbors(points, None, k))
    spacing = distances.mean(axis=1)
    weights = np.minimum(spacing / (np.median(spacing) + TINY), 4) ** 2  # capped, against outliers
    graph = csr(np.repeat(weights, k), rows.ravel(), np.arange(0, rows.size + 1, k), (len(rows), len(rows)))
    centered = points - points.mean(axis=0)
    together = backend.to_host(centered.T @ backend.grouped_sums(backend.asarray(graph), centered)).astype(np.float64)
    axes = np.linalg.eigh(together + together.T)[1][:, ::-1]
    return backend.asarray(fix_signs(np, axes).astype(np.float32))
