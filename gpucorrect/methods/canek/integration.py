"""Merging every batch, one after another, into a growing reference."""

from collections.abc import Iterator

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.order import scorer
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import sample_size, sketch
from gpucorrect.methods.canek.spaces import Space
from gpucorrect.methods.design import Design
from gpucorrect.progress import track

REFERENCE_FACTOR = 1.5


class GrowingReference:
    """The cells that a query is paired with: all that are merged, or a sketch of them."""

    def __init__(self, space: Space, sketched: bool) -> None:
        self._space, self._sketched = space, sketched
        self.n_cells = 0
        self.all_rows: Indices = np.empty(0, np.int64)
        self._keys = np.empty(0)

    def add(self, rows: Indices, places: Indices, size: int) -> None:
        """Offer `places` of a batch's rows, and keep about `size` cells in all."""
        self.n_cells += len(rows)
        # A batch's rows are in random order, so the lowest keys are a fair sample of all batches.
        keys = np.concatenate([self._keys, (places + 0.5) / len(rows)])
        order = np.argsort(keys, kind="stable")
        self.all_rows, self._keys = np.concatenate([self.all_rows, rows[places]])[order], keys[order]
        kept = self._sketch(size)
        self.all_rows, self._keys = self.all_rows[kept], self._keys[kept]

    def rows(self, size: int) -> Indices:
        return self.all_rows[self._sketch(size)]

    def _sketch(self, size: int) -> Indices | slice:
        if not self._sketched or len(self.all_rows) <= size:
            return slice(None)
        return sketch(self._space.backend, self._space.embed([self.all_rows])[0], size)


def reference_size(n_query_cells: int) -> int:
    return int(REFERENCE_FACTOR * sample_size(n_query_cells))


def integrate(space: Space, design: Design, settings: Settings) -> Ledger:
    ledger, settings = Ledger(design.n_cells), settings.for_batches(len(design.batches))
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

    def try_merge(code: int, last_chance: bool) -> bool:
        rows = batches[code].rows
        reference_rows = reference.rows(reference_size(len(rows)))
        points, reference_points = space.embed([rows, reference_rows])
        found = merge(space.backend, points, reference_points, settings)
        if found.overlap is Overlap.NONE and not last_chance:
            return False
        ledger.add(space.backend, code, rows, reference_rows, found)
        space.move(rows, points, found, ledger)
        reference.add(rows, found.sample, size)
        return True

    # A batch that shares nothing with the reference waits, since a later batch may bring its cell types.
    strangers: list[int] = []
    ranked_at = 0
    score = scorer(space, {code: batches[code].rows for code in waiting}, settings) if settings.hierarchical else None
    while waiting:
        if score is not None and len(waiting) > 1 and reference.n_cells >= settings.rerank_growth * ranked_at:
            waiting = [waiting[i] for i in np.argsort(-score(reference.all_rows, waiting), kind="stable")]
            ranked_at = reference.n_cells
        code = waiting.pop(0)
        if try_merge(code, last_chance=not waiting and not strangers):
            yield
        else:
            strangers.append(code)
    for code in strangers:
        try_merge(code, last_chance=True)
        yield
