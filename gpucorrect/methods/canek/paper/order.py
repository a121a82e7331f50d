"""Hierarchical order: the batch with most pairs in the reference goes next."""

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.paper.pairs import find_pairs
from gpucorrect.methods.canek.paper.spaces import Space
from gpucorrect.methods.common.geometry import Floats

PAIR_DIMS = 3
MOST_CELLS = 2000
"""Ranking is repeated for every waiting batch, so larger batches are sampled."""
RERANK_GROWTH = 1.05
"""Waiting batches are ranked again once the reference has grown by this factor."""


def pair_counts(space: Space, reference: Indices, batches: list[Indices], k: int) -> Floats:
    """Mutual pairs in the first three components. Rows are in random order, and a sample's count is scaled up."""
    fixed, *samples = space.embed([reference[: 2 * MOST_CELLS], *(rows[:MOST_CELLS] for rows in batches)], PAIR_DIMS)
    counts = [len(find_pairs(space.backend, sample, fixed, k)) for sample in samples]
    return np.array([count * len(rows) / len(one) for count, rows, one in zip(counts, batches, samples, strict=True)])
