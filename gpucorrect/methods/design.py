"""Which cells form each batch, and which batches may meet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Indices, RowSummary


class Batch(NamedTuple):
    """The cells of one batch, or with `within`, of one batch in one level."""

    name: str
    level: str
    """Empty without `within`."""
    rows: Indices
    """In a random order that depends on the cells' values, not their places, so any head of it is a fair sample."""
    position: int
    """Rank of the name among the column's categories."""
    named_reference: bool


@dataclass(frozen=True)
class Design:
    batches: list[Batch]
    """Best reference first: found in most levels, then largest. Names and positions play no part in this order."""
    n_cells: int

    def codes(self) -> Indices:
        """Each cell's index into `batches`."""
        codes = np.empty(self.n_cells, np.int32)
        for code, batch in enumerate(self.batches):
            codes[batch.rows] = code
        return codes

    def levels(self) -> list[list[int]]:
        """Indices of the batches that are corrected together."""
        members: dict[str, list[int]] = {}
        for code, batch in enumerate(self.batches):
            members.setdefault(batch.level, []).append(code)
        return list(members.values())

    def references(self, level: list[int]) -> list[int]:
        """The batches of a level that stay fixed."""
        return [code for code in level if self.batches[code].named_reference] or level[:1]

    def sample(self, size: int) -> Indices:
        """About `size` cells, each batch in proportion."""
        share = min(size / self.n_cells, 1)
        return np.concatenate([batch.rows[: int(np.ceil(share * len(batch.rows)))] for batch in self.batches])


def build_design(
    codes: Indices,
    names: list[str],
    level_codes: Indices,
    level_names: list[str],
    named_reference: NDArray[np.bool_],
    summary: RowSummary,
    seed: int,
) -> Design:
    """Order cells and batches by their content, so that reordering or renaming them changes no result."""
    keys = summary.pattern.astype(np.uint64) << np.uint64(32) | summary.total.astype(np.float32).view(np.uint32)
    units = codes.astype(np.int64) * len(level_names) + level_codes
    by_unit = np.argsort(units.astype(np.min_scalar_type(units.max())), kind="stable")
    batches = []
    for rows in np.split(by_unit, np.flatnonzero(np.diff(units[by_unit])) + 1):
        code, level = int(codes[rows[0]]), level_names[level_codes[rows[0]]]
        shuffled = np.random.default_rng([seed, len(rows)]).permutation(rows[np.argsort(keys[rows])])
        batches.append(Batch(names[code], level, shuffled, code, bool(named_reference[code])))

    sizes, n_levels = np.bincount(codes), np.bincount([batch.position for batch in batches])
    patterns, totals = (np.bincount(codes, weights=values) for values in (summary.pattern, summary.total))

    def rank(batch: Batch) -> tuple[Any, ...]:
        whole = batch.position
        own = int(keys[batch.rows[0]])
        return -n_levels[whole], -sizes[whole], patterns[whole], np.float32(totals[whole]), -len(batch.rows), own

    return Design(sorted(batches, key=rank), len(codes))
