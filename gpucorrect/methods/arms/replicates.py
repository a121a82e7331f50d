"""The replicates of each arm, and the linear model that compares arms by them. All of it is on the host."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.common.geometry import Floats
from gpucorrect.methods.common.groups import joined
from gpucorrect.methods.design import Design

HALF_WEIGHT_CELLS = 25
"""Past so many cells, a replicate differs from the others more by its batch than by its cells' noise."""
FEWEST_CELLS = 2
FIXED_SAY = 1e6


class Comparison(NamedTuple):
    """Of the arms, in one population."""

    means: Floats
    """Arms x features."""
    errors: Floats
    """Arms x arms: the variance of a difference over that of a residual. It is 0 where nothing can be tested."""
    residuals: Floats
    """Replicates x features, weighted."""
    freedom: int


@dataclass(frozen=True)
class Replicates:
    """Of the arms that have two or more. A replicate is a batch, or a column's value that holds several."""

    of_batches: Indices
    """For each batch of the design, or -1."""
    arms: Indices
    """Of each replicate."""
    covariates: Floats
    """Replicates x values of the columns that span the arms."""
    fixed: NDArray[np.bool_]
    """Whether each arm has a batch that may not move."""
    paired: NDArray[np.bool_]
    """Whether it has several levels."""

    @property
    def arms_of_batches(self) -> Indices:
        return np.append(self.arms, -1)[self.of_batches]

    def compare(self, values: Floats, sizes: Floats) -> Comparison:
        """`values` are replicates x features, each a mean of `sizes` cells."""
        present, n_arms = sizes >= FEWEST_CELLS, len(self.fixed)
        roots = np.sqrt(sizes / (sizes + HALF_WEIGHT_CELLS))[present, None]
        model = np.hstack([np.eye(n_arms)[self.arms], self.covariates])[present] * roots
        solver, values = np.linalg.pinv(model), values[present] * roots.astype(values.dtype)
        effects, projection = solver.astype(values.dtype) @ values, solver @ model
        freedom = len(model) - round(np.trace(projection))

        def of_differences(matrix: Floats) -> Floats:
            return np.add.outer(matrix.diagonal()[:n_arms], matrix.diagonal()[:n_arms]) - 2 * matrix[:n_arms, :n_arms]

        replicated = np.bincount(self.arms[present], minlength=n_arms) > 1
        testable = np.isclose(of_differences(projection), 2) & np.outer(replicated, replicated) & (freedom > 0)
        errors = of_differences(solver @ solver.T) * testable
        return Comparison(effects[:n_arms], errors, values - model.astype(values.dtype) @ effects, freedom)

    def pools(self, alike: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Arms x arms x ...: what a cell of the second arm weighs in the mean that the first is brought to."""
        shape = (len(self.fixed), -1, *(1,) * (alike.ndim - 2))
        says = np.outer(~self.fixed, np.where(self.fixed, FIXED_SAY, 1)).astype(np.float32).reshape(shape)
        return np.where(np.eye(len(self.fixed), dtype=bool).reshape(shape), np.float32(1), alike * says)


def find_replicates(design: Design) -> Replicates | None:
    """None unless two arms can be compared, and one of them may move."""
    arms = design.arms()
    if not arms.any():
        return None
    units, spanning = _units(design, arms)
    compared = np.bincount(arms[np.unique(units, return_index=True)[1]])[arms] > 1
    if len(np.unique(arms[compared])) < 2:
        return None
    of_batches, arms = np.full(len(units), -1), pd.factorize(arms[compared])[0]
    of_batches[compared] = units = pd.factorize(units[compared])[0]
    members = np.eye(units.max() + 1)[:, units]
    values = [np.equal.outer(codes[compared], np.unique(codes[compared])) for codes in spanning]
    covariates = members @ np.hstack([np.zeros((len(units), 0)), *values]) / members.sum(axis=1, keepdims=True)
    fixed = np.bincount(arms, design.fixed()[compared]) > 0
    paired = np.bincount(arms[np.unique(design.level_numbers()[compared], return_index=True)[1]]) > 1
    found = Replicates(of_batches, arms[members.argmax(axis=1)], covariates, fixed, paired)
    testable = found.compare(np.zeros((len(members), 1)), np.full(len(members), FEWEST_CELLS)).errors.any()
    return found if testable and not fixed.all() else None


def _units(design: Design, arms: Indices) -> tuple[Indices, list[Indices]]:
    """Each batch's replicate, and the columns whose values tie the arms together.

    Where an arm has studies of its own, their samples share those studies' effects, so the studies are the replicates.
    """
    units, spanning = np.array([batch.position for batch in design.batches]), []
    for codes in design.factors():
        if not joined(arms, codes).any():
            spanning.append(codes)
        elif len(np.unique(coarser := codes * len(arms) + arms)) < len(np.unique(units)):
            units = coarser
    return units, spanning
