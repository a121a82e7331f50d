"""Genes that are on in some batches and off in others: a sex gene, a stimulus, or one that was never measured."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.tuning import Tuning

TINY = np.float32(1e-20)
NEVER = np.float32(-np.inf)
OFF_SHARE = 0.25
"""Of the batches, beforehand, for a gene that is on in some and off in others."""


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
    """The arrays are batches x genes. Batches pool their evidence on a gene, and a batch's genes theirs on it."""
    xp, peers = backend.xp, partition.peers
    levels, in_level = backend.asarray(peers), backend.asarray(np.eye(peers.max() + 1, dtype=np.float32)[:, peers])
    rare = backend.asarray((tuning.off_detection * sizes[:, None]).astype(np.float32))

    def judge(genes: slice) -> tuple[Dense, Any]:
        """The counts due where a gene is on, and whether it is off."""
        held, spread, usual = observed[:, genes], noise[:, genes], expected[:, genes]
        # Weighing batches by what they hold of a gene gives its rate in those where it is on.
        ratios = xp.maximum(held - spread, 0) / (usual + TINY)
        where_on = xp.maximum(in_level @ (held * ratios) / (in_level @ held + TINY), 1)[levels]
        seen, due = held / spread, where_on * usual / spread
        if_off, shape = due / tuning.off_ratio, tuning.on_shape
        absent = (seen <= if_off + 2 * xp.sqrt(if_off)) & (held < rare)
        # The log odds against so few counts, were the gene on at a rate that varies between batches.
        evidence = xp.where(absent, shape * xp.log((shape + due) / (shape + seen)), NEVER)
        # NumPy's logaddexp is not vectorised.
        for_gene = xp.log(OFF_SHARE * xp.exp(xp.minimum(evidence, 50)) + (1 - OFF_SHARE))
        together = (in_level @ for_gene)[levels] > tuning.off_evidence
        return due, (together | (evidence > tuning.off_evidence + np.log(len(sizes)))) & (evidence > 1)

    tiles = backend.map(judge, even_spans(observed.shape[1], backend.tile_values // len(sizes)))
    due, on_off = (xp.concatenate(parts, axis=1) if len(parts) > 1 else parts[0] for parts in zip(*tiles, strict=True))
    common, empty = due > tuning.common_counts, observed == 0
    share = (empty & common).sum(axis=1, keepdims=True) / (common.sum(axis=1, keepdims=True) + 1)
    unmeasured = empty & (due > xp.maximum(xp.log(1 / (share + TINY) - 1), 0)) & (share > tuning.unmeasured_share)
    off = unmeasured | on_off
    return Lacking(off, unmeasured, (in_level @ (~off).astype(np.float32) > 1)[levels])
