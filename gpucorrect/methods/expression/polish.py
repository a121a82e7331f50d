"""A last adjustment of the ratios, from a trial of the layer itself.

The ratios even out mean counts. Users look at mean log values, which a few extreme cells, amplification and the luck
of the draw can leave uneven. Thousands of such remainders together still tell small batches apart.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.counts import Cell, Encoding, Tables
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices
from gpucorrect.methods.expression.off_genes import TINY
from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.pooling import Pooling
from gpucorrect.methods.expression.tuning import Tuning


class Trial(NamedTuple):
    """All the cells, in an order that depends on their content, as the order of a sum sets its bits."""

    block: Block
    cells: Dense
    pairs: Indices


def polish(
    backend: Backend,
    trial: Trial,
    tables: Tables,
    log_base: float,
    partition: Partition,
    pooling: Pooling | None,
    on: Dense,
    affected: Dense,
    tuning: Tuning,
) -> None:
    """Changes `tables.ratios`. `on` is batches x genes; `affected` marks the batches that have an effect."""
    xp, n_cells = backend.xp, len(trial.pairs)
    by_profile, by_group = (
        sp.csr_matrix((np.ones(n_cells, np.float32), (table.ravel()[trial.pairs], np.arange(n_cells))), (n, n_cells))
        for table, n in ((partition.profiles, partition.n_profiles), (partition.groups, partition.n_groups))
    )
    sizes, batches = (by_group @ by_profile.T).toarray(), backend.asarray(partition.group_batches)
    group_sizes = sizes.sum(axis=1, keepdims=True)
    members, sizes = backend.asarray(sp.vstack([by_profile, by_group])), backend.asarray(sizes)
    on = on[batches]
    having = sizes.T @ on + TINY
    trust = backend.asarray(tuning.trust(group_sizes)) * affected[batches][:, None]
    per_cell = backend.asarray(1 / np.maximum(group_sizes, 1))
    cells = trial.cells
    prior = tuning.polish_counts * xp.log1p(cells[:, Cell.UNIT] * cells[:, Cell.FACTOR]).mean()
    for _ in range(tuning.polish_rounds):
        sums = backend.grouped_sums(members, backend.redraw(trial.block, cells, tables, Encoding(log_base, 1.0)))
        observed, means = sums[partition.n_profiles :], sums[: partition.n_profiles] / having
        expected = sizes @ (pooling.on_device(backend, means, having) if pooling else means)
        # What all genes share is depth, which has its own limits.
        shared = observed.sum(axis=1, keepdims=True) / ((expected * on).sum(axis=1, keepdims=True) + TINY) + TINY
        expected *= shared / xp.clip(shared, 1 / tuning.polish_depth, tuning.polish_depth)
        # A rare gene's mean log value grows in proportion to its rate, and a common gene's as the rate's logarithm.
        steps = xp.log((observed + prior) / (expected + prior)) * xp.maximum(expected * per_cell, 1)
        tables.ratios[...] *= xp.exp(trust * xp.clip(steps, -1, 1))
