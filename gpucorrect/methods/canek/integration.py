"""Merging every batch into a growing reference."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpucorrect.methods.canek.ledger import Ledger
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.order import Scorer, scorer
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.precedent import pooled_evidence
from gpucorrect.methods.canek.reference import GrowingReference
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.canek.sketch import reference_size
from gpucorrect.methods.canek.spaces import Space
from gpucorrect.methods.canek.waves import Wave, followers
from gpucorrect.methods.design import Design
from gpucorrect.progress import track

MOST_WAITS = 2
"""How often a batch lets another of its wave go first."""


def integrate(space: Space, design: Design, settings: Settings) -> Ledger:
    ledger, settings = Ledger(space.backend, design.n_cells), settings.for_batches(len(design.batches))
    levels = [level for level in design.levels() if len(design.references(level)) < len(level)]
    n_merges = sum(len(level) - len(design.references(level)) for level in levels)
    merges = (code for level in levels for code in _Level(space, design, level, settings, ledger).merges())
    for _ in track(merges, "Merging batches", n_merges):
        pass
    return ledger


class _Level:
    """Batches that are corrected towards each other."""

    def __init__(self, space: Space, design: Design, codes: list[int], settings: Settings, ledger: Ledger) -> None:
        self._space, self._design, self._settings, self._ledger = space, design, settings, ledger
        if settings.calibrate:
            pooled = pooled_evidence(space, [design.batches[code].rows for code in codes])
            ledger.evidence = max(ledger.evidence, pooled)
        if not settings.hierarchical:
            codes = sorted(codes, key=lambda code: design.batches[code].position)
        fixed = design.references(codes)
        self._n_merged = len(fixed)
        self._waiting = {code: design.batches[code].rows for code in codes if code not in fixed}
        self._doubts: dict[int, tuple[int, float]] = {}
        self._waits: Counter[int] = Counter()
        size = reference_size(max(map(len, self._waiting.values())))
        self._reference = GrowingReference(space, size if settings.sketch else None)
        for rows in (design.batches[code].rows for code in fixed):
            self._reference.add(rows, Runs.of([rows]), np.arange(len(rows)))

    def merges(self) -> Iterator[int]:
        """Each batch once it is merged. Doubtful ones wait for the surer ones, which may bring their cell types."""
        if not self._settings.hierarchical:
            yield from self._sweep(list(self._waiting), Overlap.UNCLEAR)
            yield from self._sweep(list(self._waiting), Overlap.NONE)
            return
        yield from self._sweep(list(self._waiting), Overlap.SHARED, scorer(self._space, self._waiting, self._settings))
        for tolerated in (Overlap.UNCLEAR, Overlap.NONE):
            yield from self._sweep(sorted(self._waiting, key=self._doubts.__getitem__), tolerated)

    def _sweep(self, queue: list[int], tolerated: Overlap, score: Scorer | None = None) -> Iterator[int]:
        settings, reference, ranked_at = self._settings, self._reference, 0
        growth = settings.wave_growth if settings.hierarchical and tolerated is not Overlap.NONE else 0
        while queue:
            if score is not None and len(queue) > 1 and reference.n_cells >= settings.rerank_growth * ranked_at:
                queue = [queue[i] for i in np.argsort(-score(reference.all_rows, queue), kind="stable")]
                ranked_at = reference.n_cells
            wave = Wave(self._design, queue, int(growth * self._n_merged))
            merged, refused = self._try(wave, tolerated if len(self._waiting) > 1 else Overlap.NONE)
            queue = [code for code in queue if code not in merged and code not in refused]
            yield from merged

    def _try(self, wave: Wave, tolerated: Overlap) -> tuple[list[int], list[int]]:
        """The batches that were merged, and those whose overlap is less sure than is `tolerated`."""
        codes, reference_rows = np.array(wave.codes), self._reference.rows(wave.reference_size)
        points, reference_points = self._space.embed([wave.rows, reference_rows])
        found = merge(self._space.backend, points, wave.runs, reference_points, self._settings, self._ledger.evidence)
        fits = found.overlap <= tolerated
        kept = fits & ~followers(found, fits, np.array([self._waits[code] < MOST_WAITS for code in wave.codes]))
        self._waits.update(codes[fits & ~kept].tolist())
        self._doubts |= {wave.codes[i]: found.doubt(i) for i in np.flatnonzero(~fits).tolist()}
        if kept.any():
            self._ledger.add(wave.codes, wave.rows, reference_rows, found, kept)
            self._space.move(self._ledger)
            self._reference.add(wave.rows, wave.runs, found.pairing.sample[kept[found.pairing.sampled.batch]])
        for code in codes[kept].tolist():
            del self._waiting[code]
            self._n_merged += 1
        return codes[kept].tolist(), codes[~fits].tolist()
