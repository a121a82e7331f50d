"""Places for the query's cells on the atlas's UMAP."""

from typing import Any

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.common.geometry import Floats, normalized, weighted_mean
from gpucorrect.methods.mapping.tuning import TUNING

TILE_CELLS = 50_000
REACH = 0.05
"""Of the picture's variance: the squared distance within which neighbours are of one island."""


def place_on_picture(
    backend: Backend, embedding: Dense, points: Floats, picture: Floats, labels: tuple[Indices, Indices] | None
) -> Floats:
    """Cells x the picture's dimensions, on the host. `labels` are those of the cells and of the atlas's `points`.

    A cell's neighbours are sought among those of its label, so the picture agrees with it, and the search is short.
    """
    ours, theirs = labels or (np.zeros(len(embedding)), np.zeros(len(points)))
    reach = REACH * float(picture.var(axis=0).sum()) or 1.0
    places = np.empty((len(embedding), picture.shape[1]), np.float32)
    for label in np.unique(ours):
        cells, kin = np.flatnonzero(ours == label), theirs == label
        references, spots = backend.asarray(points[kin]), backend.asarray(picture[kin])
        for tile in even_spans(len(cells), TILE_CELLS):
            k = min(TUNING.picture_neighbors, len(spots))
            nearest = backend.neighbors(backend.take(embedding, cells[tile]), references, k)[0]
            places[cells[tile]] = backend.to_host(
                _on_main_island(backend.xp, backend.xp.take(spots, nearest, axis=0), reach)
            )
    return places


def _on_main_island(xp: Any, spots: Dense, reach: float) -> Dense:
    """From cells x neighbours x dimensions, nearest first. The mean of all the neighbours could lie in open water."""
    by_rank = 1 / xp.arange(1, spots.shape[1] + 1, dtype=np.float32)
    together = sum((spots[:, None, :, d] - spots[:, :, None, d]) ** 2 for d in range(spots.shape[2])) < reach
    votes = by_rank * together
    island = xp.take_along_axis(votes, votes.sum(axis=2).argmax(axis=1)[:, None, None], axis=1)[:, 0]
    # The nearest counts for most, or all cells would draw in to the middle of their island.
    return weighted_mean(normalized(island * by_rank), spots)[:, 0]
