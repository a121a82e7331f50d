"""Genes that some batch did not measure, as after an outer join. In a PCA, their zeros would pass for its cells."""

import numpy as np
from numpy.typing import NDArray

from gpucorrect.methods.common.geometry import TINY, Floats

COMMON_CELLS, TELLING_CELLS = 15, 5
"""How many of a batch's cells should have a gene for its absence to say anything of the batch, and of the gene."""
DEPLETED, FILLED_SHARE = 0.25, 0.05


def unmeasured_genes(moments: Floats, sizes: Floats) -> NDArray[np.bool_]:
    """From `Backend.column_moments` of values that are not negative, and the sizes of its groups of cells.

    Other cell types lack common genes too, but by degrees. In a group that was filled with zeros, more of them are
    wholly absent than are merely depleted.
    """
    sums, squares = moments
    detected = sums * sums / (squares + TINY)  # about how many cells have the gene
    expected = sizes[:, None] * (detected.sum(axis=0) / (sizes @ (sums > 0) + TINY))
    common, absent = expected > COMMON_CELLS, sums == 0
    n_absent, n_low = ((common & lacking).sum(axis=1) for lacking in (absent, detected < DEPLETED * expected))
    filled = n_absent > np.maximum(n_low - n_absent, FILLED_SHARE * common.sum(axis=1))
    return (absent & (expected > TELLING_CELLS))[filled].any(axis=0)
