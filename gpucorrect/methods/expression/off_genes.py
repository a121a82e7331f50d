"""Genes that are on in some batches and off in others: a sex gene, a stimulus, or one that was never measured."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.tuning import Tuning

TINY = np.float32(1e-20)


class Lacking(NamedTuple):
    """Each is batches x genes, on the device."""

    off: Any
    """The batch lacks a gene that others have."""
    unmeasured: Any
    """It does so with so many genes that it cannot have measured them."""
    shared: Any
    """Two or more batches of its level have the gene."""


def off_genes(
    backend: Backend,
    observed: Dense,
    expected: Dense,
    noise: Dense,
    sizes: NDArray[np.float64],
    partition: Partition,
    tuning: Tuning,
) -> Lacking:
    """The arrays are batches x genes. Clear cases give the odds for the rest, so rare genes are found too."""
    xp, levels = backend.xp, backend.asarray(partition.levels)
    in_level = backend.asarray((partition.votes(np.ones(len(sizes))) > 0).astype(np.float32))
    # Weighing batches by what they hold of a gene gives its rate in those where it is on.
    ratios = xp.maximum(observed - noise, 0) / (expected + TINY)
    where_on = xp.maximum(in_level @ (observed * ratios) / (in_level @ observed + TINY), 1)[levels] * expected
    rare = backend.asarray((tuning.off_detection * sizes[:, None]).astype(np.float32))
    absent, due = observed < xp.minimum(where_on / tuning.off_ratio, rare), where_on / noise
    tested = due > tuning.off_evidence
    clear = absent & tested
    of_batch, of_gene = (clear.sum(axis=i, keepdims=True) / (tested.sum(axis=i, keepdims=True) + 1) for i in (1, 0))
    # Absence by chance has a probability of about exp(-due).
    batch_odds, gene_odds = (xp.log(1 / (share + TINY) - 1).astype(np.float32) for share in (of_batch, of_gene))
    unmeasured = (observed == 0) & (due > xp.maximum(batch_odds, 0)) & (of_batch > tuning.unmeasured_share)
    off = clear | unmeasured | (absent & (due > gene_odds))
    return Lacking(off, unmeasured, (in_level @ (~off).astype(np.float32) > 1)[levels])
