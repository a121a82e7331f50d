"""Merging every batch, one after another, into a growing reference."""

from collections.abc import Iterator

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.order import ORDER_DIMS, rank_by_pairs
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import sample_size, sketch
from gpucorrect.methods.canek.spaces import Space
from gpucorrect.methods.design import Design
from gpucorrect.progress import track

FEW_BATCHES = 8
"""So few are ranked again after every merge."""
REFERENCE_FACTOR = 1.6


class GrowingReference:
    """The cells that a query is paired with: all that are merged, or a sketch of them."""

    def __init__(self, space: Space, sketched: bool) -> None:
        self._space, self._sketched = space, sketched
        self.n_cells = 0
        self._rows = np.empty(0, np.int64)
        self._keys = np.empty(0)

    def add(self, rows: Indices, places: Indices, size: int) -> None:
        """Offer `places` of a batch's rows, and keep about `size` cells in all."""
        self.n_cells += len(rows)
        # A batch's rows are in random order, so the lowest keys are a fair sample of all batches.
        keys = np.concatenate([self._keys, (places + 0.5) / len(rows)])
        order = np.argsort(keys, kind="stable")
        self._rows, self._keys = np.concatenate([self._rows, rows[places]])[order], keys[order]
        kept = self._sketch(size)
        self._rows, self._keys = self._rows[kept], self._keys[kept]

    def rows(self, size: int) -> Indices:
        return self._rows[self._sketch(size)]

    def head(self, size: int) -> Indices:
        return self._rows[:size]

    def _sketch(self, size: int) -> Indices | slice:
        if not self._sketched or len(self._rows) <= size:
            return slice(None)
        return sketch(self._space.backend, self._space.embed([self._rows])[0], size)


def reference_size(n_query_cells: int) -> int:
    return int(REFERENCE_FACTOR * sample_size(n_query_cells))


def integrate(space: Space, design: Design, settings: Settings) -> Ledger:
    ledger = Ledger(design.n_cells)
    levels = design.levels()
    n_merges = sum(len(level) - len(design.references(level)) for level in levels)
    merges = (done for level in levels for done in _merge_level(space, design, level, settings, ledger))
    for _ in track(merges, "Merging batches", n_merges):
        pass
    return ledger


def _merge_level(space: Space, design: Design, level: list[int], settings: Settings, ledger: Ledger) -> Iterator[None]:
    batches = design.batches
    if not settings.hierarchical:
        level = sorted(level, key=lambda code: batches[code].position)
    fixed = design.references(level)
    waiting = [code for code in level if code not in fixed]
    if not waiting:
        return
    size = reference_size(max(len(batches[code].rows) for code in waiting))
    reference = GrowingReference(space, settings.sketch)
    for code in fixed:
        reference.add(batches[code].rows, np.arange(len(batches[code].rows)), size)

    ranked_at = 0
    while waiting:
        stale = len(level) <= FEW_BATCHES or reference.n_cells >= settings.rerank_growth * ranked_at
        if settings.hierarchical and len(waiting) > 1 and stale:
            waiting, ranked_at = _ranked(space, design, waiting, reference, settings), reference.n_cells
        code = waiting.pop(0)
        rows = batches[code].rows
        reference_rows = reference.rows(reference_size(len(rows)))
        points, reference_points = space.embed([rows, reference_rows])
        found = merge(space.backend, points, reference_points, settings)
        ledger.add(space.backend, code, rows, reference_rows, found)
        space.move(rows, points, found, ledger)
        if waiting:
            reference.add(rows, found.sample, size)
        yield


def _ranked(
    space: Space, design: Design, waiting: list[int], reference: GrowingReference, settings: Settings
) -> list[int]:
    most, n_neighbors = (200, 10) if settings.sketch else (2000, settings.n_neighbors)
    groups = [design.batches[code].rows for code in waiting]
    fixed, *samples = space.embed([reference.head(2 * most), *(rows[:most] for rows in groups)], ORDER_DIMS)
    return [
        waiting[i] for i in rank_by_pairs(space.backend, fixed, samples, [len(rows) for rows in groups], n_neighbors)
    ]
