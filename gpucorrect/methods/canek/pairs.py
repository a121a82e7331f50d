"""Mutual nearest neighbours, the observations of a batch effect, and their optional filter."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.settings import Settings

FEWEST_NEIGHBORS = 5
HALVED_FROM = 600


def neighbor_count(n_cells: int, settings: Settings, first_round: bool = True) -> int:
    """In a small batch, many neighbours would reach into other cell types."""
    wanted = min(settings.n_neighbors, settings.neighbor_share * n_cells) * (
        1 if first_round else settings.later_neighbors
    )
    return min(max(int(wanted), FEWEST_NEIGHBORS), settings.n_neighbors, n_cells)


def find_pairs(backend: Backend, query: Dense, reference: Dense, settings: Settings, round_number: int = 1) -> Indices:
    """Pairs x 2 (query row, reference row), ordered by query."""
    first_round = round_number == 1
    # The first of several rounds only finds the batch-wide vector, for which half the cells do.
    step = 2 if first_round and settings.rounds > 1 and min(len(query), len(reference)) >= HALVED_FROM else 1
    query, reference = (backend.xp.ascontiguousarray(cells[::step]) for cells in (query, reference))
    counts = (neighbor_count(len(cells), settings, first_round) for cells in (reference, query))
    return backend.mutual_pairs(query, reference, *counts) * step


def without_outliers(backend: Backend, query: Dense, reference: Dense, pairs: Indices, labels: Indices) -> Indices:
    """Drop pairs whose length is over 1.5 interquartile ranges outside the quartiles of their query cell's cluster."""
    differences = backend.take(query, pairs[:, 0]) - backend.take(reference, pairs[:, 1])
    lengths = np.sqrt(backend.to_host((differences * differences).sum(axis=1)))
    clusters, keep = labels[pairs[:, 0]], np.ones(len(pairs), bool)
    for cluster in np.unique(clusters):
        inside = clusters == cluster
        low, high = np.percentile(lengths[inside], [25, 75])
        margin = 1.5 * (high - low)
        keep[inside] = (lengths[inside] >= low - margin) & (lengths[inside] <= high + margin)
    return pairs[keep]
