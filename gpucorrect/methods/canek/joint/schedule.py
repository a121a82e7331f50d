"""Who is paired with whom, and how much each batch counts. All of it is planned on the host, from sizes alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.common.geometry import Floats
from gpucorrect.methods.common.segments import Segments
from gpucorrect.methods.design import Design

FEWEST_PARTNERS = 10
"""Bounds the time with very many batches."""
OVERRULED = 1e-2
"""The weight of a vote that is to count only where there is no other."""


@dataclass(frozen=True)
class Schedule:
    """Each field has a row for each batch. Those that move come first."""

    codes: Indices
    """In the design."""
    rows: Indices
    """Of the data: the cells batch by batch, in an order that their values set, then the empty droplets."""
    cells: Segments
    empties: Segments
    levels: Indices
    fixed: NDArray[np.bool_]
    masses: Floats
    """Each batch's say in where the middle is."""
    partners: Indices
    """Batches x partners. A batch with fewer is padded with itself."""

    @property
    def n_moving(self) -> int:
        return int((~self.fixed).sum())

    def says(self, tuning: Tuning) -> Floats:
        """The masses, up to the size beyond which a batch's clusters get no better."""
        return np.minimum(self.masses, tuning.clustered_cells)

    @property
    def is_link(self) -> NDArray[np.bool_]:
        """Batches x partners."""
        return self.partners != np.arange(len(self.partners))[:, None]


def plan(design: Design, seed: int, tuning: Tuning) -> Schedule:
    levels, fixed = design.level_numbers(), design.fixed()
    codes = np.argsort(fixed, kind="stable")
    batches, levels, fixed = [design.batches[code] for code in codes], levels[codes], fixed[codes]
    sizes, wholes = np.array([len(b.cells) for b in batches]), np.array([b.position for b in batches])

    # A batch counts the same in all its levels, and those in most levels decide. So the levels meet in the same
    # middle, and the difference between them holds no batch effect.
    n_levels, most_levels = np.bincount(wholes)[wholes], np.zeros(levels.max() + 1, np.int64)
    np.maximum.at(most_levels, levels, n_levels)
    masses = np.bincount(wholes, sizes)[wholes] * np.where(n_levels < most_levels[levels], OVERRULED, 1)

    rng = np.random.default_rng(seed)
    n_partners = min(max(tuning.links // len(codes), FEWEST_PARTNERS) // 2 * 2, np.bincount(levels).max() - 1)
    partners = np.tile(np.arange(len(codes))[:, None], n_partners)
    for number in range(levels.max() + 1):
        members = rng.permutation(np.flatnonzero(levels == number))
        chosen = _partners(members, fixed[members], partners.shape[1], rng)
        partners[members, : chosen.shape[1]] = chosen
    empties = Segments(np.array([b.n_empty for b in batches]))
    rows = np.concatenate([b.cells for b in batches] + [b.rows[len(b.cells) :] for b in batches])
    return Schedule(codes, rows, Segments(sizes), empties, levels, fixed, masses, partners)


def _partners(members: Indices, fixed: NDArray[np.bool_], most: int, rng: np.random.Generator) -> Indices:
    """All the others, or those a few random steps away around a ring, which links any two in a few hops."""
    n, places = len(members), np.arange(len(members))[:, None]
    if n <= most + 1:
        return members[(places + np.arange(1, n)) % n]
    steps = np.append(1, 2 + rng.permutation((n + 1) // 2 - 2))[: most // 2]
    chosen = members[(places + np.append(steps, -steps)) % n]
    # Up to half of each batch's partners are fixed ones, taken in turns.
    n_fixed = min(int(fixed.sum()), most // 2)
    anchors = members[fixed][(places + np.arange(n_fixed)) % max(fixed.sum(), 1)]
    others = chosen[:, : most - n_fixed]
    return np.hstack(
        [np.where((others[:, :, None] == anchors[:, None]).any(axis=2), members[:, None], others), anchors]
    )
