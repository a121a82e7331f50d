"""Hierarchical order: the batch that is most like the reference goes next."""

from collections.abc import Callable

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.overlap import structure
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.shape import TINY, Floats
from gpucorrect.methods.canek.spaces import Space

Scorer = Callable[[Indices, list[int]], Floats]
"""From the reference's rows and some batches' codes to those batches' scores. Rows are in random order."""

PAIR_DIMS = 3
MOST_CELLS = 2000
"""Ranking is repeated for every waiting batch, so larger batches are sampled."""


def scorer(space: Space, batches: dict[int, Indices], settings: Settings) -> Scorer:
    if settings.order_by_pairs:
        return lambda reference, codes: _pair_counts(space, reference, [batches[code] for code in codes], settings)
    # A batch effect moves a batch away from the reference and costs it pairs, but leaves its covariance much as it is.
    structures = {code: _unit_structure(space, rows) for code, rows in batches.items()}
    return lambda reference, codes: np.stack([structures[code] for code in codes]) @ _unit_structure(space, reference)


def _pair_counts(space: Space, reference: Indices, batches: list[Indices], settings: Settings) -> Floats:
    """Mutual pairs in the first three components. A sample's count is scaled up to its batch."""
    fixed, *samples = space.embed([reference[: 2 * MOST_CELLS], *(rows[:MOST_CELLS] for rows in batches)], PAIR_DIMS)
    k = settings.n_neighbors
    counts = [len(space.backend.mutual_pairs(one, fixed, min(k, len(fixed)), min(k, len(one)))) for one in samples]
    return np.array([count * len(rows) / len(one) for count, rows, one in zip(counts, batches, samples, strict=True)])


def _unit_structure(space: Space, rows: Indices) -> Floats:
    found = structure(space.backend, space.embed([rows[:MOST_CELLS]])[0]).pattern[0]
    return (found / (np.linalg.norm(found) + TINY)).astype(np.float32)
