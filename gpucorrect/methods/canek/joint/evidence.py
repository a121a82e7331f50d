"""Whether there is a batch effect at all. Without one, any move would only fit noise."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.canek.joint.schedule import Schedule
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.geometry import ramp
from gpucorrect.methods.common.segments import Segments

MOST_CELLS, MOST_BATCHES, NEIGHBORS = 4000, 100, 15
CERTAIN_AFTER = 1.5
"""Further standard errors, from where an effect is possible to where it is certain."""


def batch_evidence(backend: Backend, cells: Dense, schedule: Schedule, tuning: Tuning) -> float:
    """From 0 to 1: how much more often than by chance cells have their own batch as neighbours, within their level.

    All batches are pooled, so small ones prove together what none of them could alone.
    """
    if tuning.evidence == -np.inf:
        return 1.0
    tested = np.argsort(schedule.levels, kind="stable")
    tested = tested[np.bincount(schedule.levels)[schedule.levels[tested]] > 1]
    # Of very many batches, neighbouring pairs are taken, so that a level of two is whole.
    tested = tested[np.arange(len(tested)) // 2 % -(-len(tested) // MOST_BATCHES) == 0]
    sampled = Segments(np.minimum(schedule.cells.sizes[tested], MOST_CELLS // len(tested)))
    level = np.unique(schedule.levels[tested], return_inverse=True)[1]
    levels = Segments(np.bincount(level, sampled.sizes).astype(np.int64))
    k = int(np.clip(np.median(levels.sizes) // 4, 1, NEIGHBORS))

    sample = backend.take(cells, sampled.rows_from(schedule.cells.offsets[tested]))
    nearest = backend.segment_neighbors(sample, levels.offsets, None, levels.offsets, k)[0]
    owners = backend.asarray(np.append(sampled.owners, -1))
    found = int((owners[nearest] == owners[:-1, None]).sum())
    others = levels.sizes[level] - 1
    chance = (sampled.sizes - 1) / np.maximum(others, 1)
    expected = sampled.sizes * np.minimum(k, others) * chance
    # Neighbours are often mutual, which at most doubles the variance of the count.
    score = (found - expected.sum()) / np.sqrt(2 * expected @ (1 - chance) + 1)
    return float(ramp(score, tuning.evidence, tuning.evidence + CERTAIN_AFTER))
