"""Merging every batch into a growing reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.canek.correction import Estimate
from gpucorrect.methods.canek.paper.genes import fill_vectors
from gpucorrect.methods.canek.paper.ledger import Ledger
from gpucorrect.methods.canek.paper.merge import merge
from gpucorrect.methods.canek.paper.order import RERANK_GROWTH, pair_counts
from gpucorrect.methods.canek.paper.spaces import FixedSpace, RefittedSpace, Space
from gpucorrect.methods.canek.settings import Settings
from gpucorrect.methods.common.groups import group_means
from gpucorrect.methods.design import Design, interleaved
from gpucorrect.progress import track


def from_matrix(matrix: Matrix, genes: Indices | None, design: Design, settings: Settings) -> Estimate:
    space = RefittedSpace(matrix, genes, design, settings)
    ledger, rows = _merge_all(space, design, settings), np.concatenate([batch.rows for batch in design.batches])
    scores, shifts, components = space.scores(rows, settings.n_pcs)
    found = _estimate(ledger, matrix.backend.take(scores, np.argsort(rows)), shifts)
    return replace(found, vectors=space.vectors, components=components)


def from_embedding(
    backend: Backend, points: Dense, matrix: Matrix | None, design: Design, settings: Settings
) -> Estimate:
    ledger = _merge_all(FixedSpace(backend, points), design, settings)
    found = _estimate(ledger, points, ledger.shifts())
    if matrix is None:
        return found
    vectors = backend.xp.zeros((ledger.n_clusters, matrix.shape[1]), np.float32)
    fill_vectors(matrix, ledger.steps, backend.to_host(found.weights), vectors)
    return replace(found, vectors=vectors)


def _estimate(ledger: Ledger, embedding: Dense, shifts: Dense) -> Estimate:
    backend = ledger.backend
    weights = backend.asarray(ledger.weights())
    before = backend.apply(embedding, weights, -shifts)
    centers = group_means(backend, before, backend.asarray(ledger.labels()), ledger.n_clusters + 1)[0][:-1]
    return Estimate(embedding, weights, shifts, centers, *ledger.facts())


def _merge_all(space: Space, design: Design, settings: Settings) -> Ledger:
    ledger, levels = Ledger(space.backend, design.n_cells), design.levels()
    n_merges = sum(len(level) - len(design.references(level)) for level in levels)
    schedule = (step for level in levels for step in _schedule(space, design, level, settings))
    for code, reference in track(schedule, "Merging batches", n_merges):
        batch = design.batches[code]
        query, fixed = space.embed([batch.rows, reference])
        ledger.add(code, batch.rows, reference, merge(space.backend, query, batch.n_empty, fixed, settings))
        space.move(ledger)
    return ledger


def _schedule(space: Space, design: Design, level: list[int], settings: Settings) -> Iterator[tuple[int, Indices]]:
    """Each batch in its turn, with the reference's rows. It must be merged before the next is asked for."""
    level = level if settings.hierarchical else sorted(level, key=lambda code: design.batches[code].position)
    merged, ranked_at = design.references(level), 0
    waiting = [code for code in level if code not in merged]
    while waiting:
        reference = interleaved([design.batches[code].cells for code in merged])
        if settings.hierarchical and len(waiting) > 1 and len(reference) >= RERANK_GROWTH * ranked_at:
            counts = pair_counts(space, reference, [design.batches[c].cells for c in waiting], settings.n_neighbors)
            waiting, ranked_at = [waiting[i] for i in np.argsort(-counts, kind="stable")], len(reference)
        merged = [*merged, waiting.pop(0)]
        yield merged[-1], reference
