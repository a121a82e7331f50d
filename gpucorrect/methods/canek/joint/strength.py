"""The dial. Below 1 the correction is cut back, and above 1 it is blended with one that has few safeguards."""

from dataclasses import replace

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.canek.correction import Estimate
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.segments import Segments


def weakened(backend: Backend, found: Estimate, start: Dense, strength: float) -> Estimate:
    """A shift of a whole batch harms no difference within it, so the clusters' own departures go first."""
    facts = [found.clusters, *(clusters for _, clusters in found.pooled)]
    batches = Segments(np.concatenate([one.batches.sizes for one in facts]))
    shifts, sizes = backend.to_host(found.shifts), np.concatenate([one.cells for one in facts])[:, None]
    whole = np.add.reduceat(shifts * sizes, batches.offsets[:-1]) / np.add.reduceat(sizes, batches.offsets[:-1])
    # The whole goes as 1 - (1 - strength)**2, and the departures as strength**2.
    cut = strength**2 * shifts + 2 * strength * (1 - strength) * whole[batches.owners]
    cut = backend.asarray(cut.astype(np.float32))
    carried = None if found.carried is None else strength * found.carried
    return replace(
        found, embedding=backend.apply(start, found.weights, cut, found.embedding), shifts=cut, carried=carried
    )


def boldest(tuning: Tuning) -> Tuning:
    return replace(
        tuning,
        stretch=tuning.most_stretch,
        free_shift=3 * tuning.free_shift,
        guard_reach=0,
        regions=max(tuning.regions // 3, 1),
    )
