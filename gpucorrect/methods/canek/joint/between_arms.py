"""Arms that share no batch differ by the mean effect of their batches, even if nothing else tells them apart.

So the batches are aligned twice: within their levels, and all together. A population takes the second result, unless
its arms differ by more than their replicates do.
"""

from dataclasses import replace

import numpy as np

from gpucorrect.backends.protocol import Dense
from gpucorrect.methods.arms.places import Moves, Places
from gpucorrect.methods.arms.replicates import Replicates
from gpucorrect.methods.canek.joint.alignment import Aligner
from gpucorrect.methods.canek.joint.schedule import plan
from gpucorrect.methods.common.geometry import Floats
from gpucorrect.methods.design import Design


def shifts_between_arms(
    aligner: Aligner, centers: Dense, shifts: Dense, design: Design, replicates: Replicates
) -> tuple[Dense, Floats]:
    """Clusters x dimensions to add to `shifts`, and the share of each arm's difference from the others that stays.

    `centers` are the clusters' places before any correction.
    """
    backend, clusters, settings = aligner.backend, aligner.clusters, aligner.settings
    together = plan(_in_one_level(design, replicates), settings.seed, settings.tuning)
    within, between = clusters.centers - centers + shifts, aligner.align(together).shifts - shifts
    of_clusters = replicates.of_batches[together.codes][clusters.batches.owners]
    compared = of_clusters >= 0
    table = backend.to_host(backend.xp.stack([centers, within, between]))[:, compared].astype(np.float64)
    sizes = backend.to_host(clusters.sizes)[compared].astype(np.float64)
    places = Places(
        Moves(of_clusters[compared], sizes, *table / clusters.radius), replicates, settings.tuning.population
    )
    further = np.zeros(between.shape, np.float32)
    further[compared] = taken = places.explained()
    return backend.asarray(further) * clusters.radius, places.kept(taken)


def _in_one_level(design: Design, replicates: Replicates) -> Design:
    """The same batches move, so the clusters keep their order."""
    marked = enumerate(zip(design.batches, design.fixed().tolist(), replicates.of_batches >= 0, strict=True))
    batches = [
        batch._replace(level="" if compared else batch.level, position=code, named_reference=fixed)
        for code, (batch, fixed, compared) in marked
    ]
    return replace(design, batches=batches)
