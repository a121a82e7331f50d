"""Which batches are merged at once.

A merge takes hundreds of small steps, however small its batch. Once the reference holds many batches, a few more
hardly change it, so a wave of batches takes those steps together.
"""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.merge import Merge
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import squared_distances
from gpucorrect.methods.canek.sketch import reference_size
from gpucorrect.methods.design import Design

MOST_BATCHES, MOST_CELLS = 32, 100_000
SIZE_RATIO = 1.5
"""A wave shares one sketch of the reference, so its batches must need sketches of like size."""
FOREIGN_SHARE = 0.03
"""The share of a batch's cells that is worth waiting for."""


class Wave:
    """The first waiting batch, and up to `most` in all that are like it in size."""

    def __init__(self, design: Design, waiting: list[int], most: int = MOST_BATCHES) -> None:
        def needs(code: int) -> int:
            return reference_size(len(design.batches[code].rows))

        first, most = needs(waiting[0]), min(most, MOST_BATCHES, MOST_CELLS // len(design.batches[waiting[0]].rows))
        alike = (code for code in waiting if first / SIZE_RATIO <= needs(code) <= first * SIZE_RATIO)
        self.codes = list(islice(alike, max(most, 1)))
        self.reference_size = max(map(needs, self.codes))
        rows = [design.batches[code].rows for code in self.codes]
        self.rows: Indices = np.concatenate(rows)
        self.runs = Runs.of(rows)


def followers(merge: Merge, merged: NDArray[np.bool_], patient: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those of the `merged` and `patient` batches that should wait for an earlier one in their wave.

    Two batches with a cell type that the reference lacks can be aligned in it only if one is merged before the other.
    """
    waits = np.zeros(len(merged), bool)
    if len(merged) == 1 or merge.shape is None or merge.calibration is None:
        return waits
    shape, shifts = merge.shape, merge.pairing.backend.to_host(merge.shifts)
    foreign = (merge.calibration.trust < 0.5) & shape.runs.present & merged[:, None]
    batch, shares = np.nonzero(foreign)[0], shape.shares[foreign]
    near = squared_distances((shape.centers + shape.runs.padded(shifts))[foreign]) < shape.spread[batch] ** 2
    for own in np.unique(batch[patient[batch]]):
        leading = (batch < own) & ~waits[batch]
        waits[own] = shares[batch == own] @ near[batch == own][:, leading].any(axis=1) >= FOREIGN_SHARE
    return waits
