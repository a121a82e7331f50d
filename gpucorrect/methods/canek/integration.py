"""Merging every batch into a growing reference."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpucorrect.backends.protocol import Indices
from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.order import scorer
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import reference_size, sketch
from gpucorrect.methods.canek.spaces import Space
from gpucorrect.methods.canek.waves import Wave, followers
from gpucorrect.methods.design import Design
from gpucorrect.progress import track

MOST_WAITS = 2
"""How often a batch lets another of its wave go first."""


class GrowingReference:
    """The cells that a query is paired with: all that are merged, or a sketch of them."""

    def __init__(self, space: Space, size: int | None) -> None:
        """It keeps about `size` cells, or all."""
        self._space, self._size = space, size
        self.n_cells = 0
        self.all_rows: Indices = np.empty(0, np.int64)
        self._keys = np.empty(0)

    def add(self, rows: Indices, batches: Runs, places: Indices) -> None:
        """Offer `places` of some batches' `rows`."""
        batch = batches.batch[places]
        self.n_cells += batches.sizes[np.unique(batch)].sum()
        # A batch's rows are in random order, so the lowest keys are a fair sample of all batches.
        keys = np.concatenate([self._keys, (places - batches.offsets[batch] + 0.5) / batches.sizes[batch]])
        order = np.argsort(keys, kind="stable")
        self.all_rows, self._keys = np.concatenate([self.all_rows, rows[places]])[order], keys[order]
        kept = self._sketch(self._size)
        self.all_rows, self._keys = self.all_rows[kept], self._keys[kept]

    def rows(self, size: int) -> Indices:
        return self.all_rows[self._sketch(size)]

    def _sketch(self, size: int | None) -> Indices | slice:
        if self._size is None or size is None or len(self.all_rows) <= size:
            return slice(None)
        return sketch(self._space.backend, self._space.embed([self.all_rows])[0], size)


def integrate(space: Space, design: Design, settings: Settings) -> Ledger:
    ledger, settings = Ledger(space.backend, design.n_cells), settings.for_batches(len(design.batches))
    levels = design.levels()
    n_merges = sum(len(level) - len(design.references(level)) for level in levels)
    merges = (done for level in levels for done in _merge_level(space, design, level, settings, ledger))
    for _ in track(merges, "Merging batches", n_merges):
        pass
    return ledger


def _merge_level(space: Space, design: Design, level: list[int], settings: Settings, ledger: Ledger) -> Iterator[int]:
    """Yields each batch once it is merged."""
    batches = design.batches
    if not settings.hierarchical:
        level = sorted(level, key=lambda code: batches[code].position)
    fixed = design.references(level)
    waiting = [code for code in level if code not in fixed]
    if not waiting:
        return
    size = reference_size(max(len(batches[code].rows) for code in waiting))
    reference = GrowingReference(space, size if settings.sketch else None)
    for code in fixed:
        reference.add(batches[code].rows, Runs.of([batches[code].rows]), np.arange(len(batches[code].rows)))
    waits: Counter[int] = Counter()

    def try_merge(wave: Wave, last_chance: bool) -> tuple[list[int], list[int]]:
        """The batches that were merged, and those that share nothing with the reference."""
        codes, reference_rows = np.array(wave.codes), reference.rows(wave.reference_size)
        points, reference_points = space.embed([wave.rows, reference_rows])
        found = merge(space.backend, points, wave.runs, reference_points, settings)
        fits = (found.overlap != Overlap.NONE) | last_chance
        kept = fits & ~followers(found, fits, np.array([waits[code] < MOST_WAITS for code in wave.codes]))
        waits.update(codes[fits & ~kept].tolist())
        if kept.any():
            ledger.add(wave.codes, wave.rows, reference_rows, found, kept)
            space.move(ledger)
            reference.add(wave.rows, wave.runs, found.pairing.sample[kept[found.pairing.sampled.batch]])
        return codes[kept].tolist(), codes[~fits].tolist()

    # A batch that shares nothing with the reference waits, since a later batch may bring its cell types.
    strangers: list[int] = []
    ranked_at = 0
    score = scorer(space, {code: batches[code].rows for code in waiting}, settings) if settings.hierarchical else None
    while waiting:
        if score is not None and len(waiting) > 1 and reference.n_cells >= settings.rerank_growth * ranked_at:
            waiting = [waiting[i] for i in np.argsort(-score(reference.all_rows, waiting), kind="stable")]
            ranked_at = reference.n_cells
        n_merged = len(level) - len(waiting) - len(strangers)
        wave = Wave(design, waiting, int(settings.wave_growth * n_merged * settings.hierarchical))
        merged, unmatched = try_merge(wave, last_chance=len(waiting) == 1 and not strangers)
        strangers += unmatched
        waiting = [code for code in waiting if code not in merged and code not in unmatched]
        yield from merged
    for code in strangers:
        yield from try_merge(Wave(design, [code]), last_chance=True)[0]
