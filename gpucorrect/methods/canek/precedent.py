"""Whether many small batches, taken together, show an effect that none of them can prove alone."""

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.calibration import SMALL_BATCH
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import ramp
from gpucorrect.methods.canek.spaces import Space

FEWEST_BATCHES, MOST_CELLS, NEIGHBORS = 4, 3000, 15
STANDARD_ERRORS = 3.0, 5.0
"""From where an effect is possible to where it is certain."""


def pooled_evidence(space: Space, batches: list[Indices]) -> float:
    """From 0 to 1: how much more often than by chance the cells of small batches have their own batch as neighbours."""
    small = [rows for rows in batches if 1 < len(rows) < max(SMALL_BATCH)]
    if len(small) < FEWEST_BATCHES:
        return 0
    small = small[:: 1 + sum(map(len, small)) // MOST_CELLS]
    runs, points = Runs.of(small), space.embed([np.concatenate(small)])[0]
    k = min(NEIGHBORS, len(points) - 1)
    nearest = space.backend.to_host(space.backend.neighbors(points, None, k)[0])
    found = np.count_nonzero(runs.batch[nearest] == runs.batch[:, None])
    expected = k * np.vecdot(runs.sizes, runs.sizes - 1) / (len(points) - 1)
    # Neighbours are often mutual, which at most doubles the variance of the count.
    return float(ramp((found - expected) / np.sqrt(2 * expected), *STANDARD_ERRORS))
