"""Places for the query's cells on the atlas's UMAP."""

import numpy as np

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix.source import even_spans
from gpucorrect.methods.common.geometry import Floats, normalized, squared_lengths, weighted_mean
from gpucorrect.methods.mapping.tuning import TUNING

TILE_CELLS = 100_000
OTHER_LABEL = 0.1
"""The weight of a neighbour that does not have the cell's label."""
REACH = 0.05
"""Of the picture's variance: the squared distance within which neighbours are of one island."""


def place_on_picture(
    backend: Backend, embedding: Dense, points: Floats, picture: Floats, labels: tuple[Indices, Indices] | None
) -> Floats:
    """Cells x the picture's dimensions, on the host. `labels` are those of the cells and of the atlas's `points`.

    A cell goes to the mean of its neighbours on the island that has most of them. That of all could lie in open water.
    """
    xp, k = backend.xp, min(TUNING.picture_neighbors, len(points))
    reach = REACH * float(picture.var(axis=0).sum()) or 1.0
    points, picture = backend.asarray(points), backend.asarray(picture)
    by_rank = backend.asarray(1 / np.arange(1, k + 1, dtype=np.float32))
    places = np.empty((len(embedding), picture.shape[1]), np.float32)
    for tile in even_spans(len(embedding), TILE_CELLS):
        nearest = backend.neighbors(embedding[tile], points, k)[0]
        spots, weights = xp.take(picture, nearest, axis=0), by_rank[None]
        if labels is not None:
            agree = backend.asarray(labels[1])[nearest] == backend.asarray(labels[0][tile])[:, None]
            weights = weights * xp.where(agree, np.float32(1), np.float32(OTHER_LABEL))
        kin = weights[:, None] * (squared_lengths(xp, spots[:, None] - spots[:, :, None]) < reach)
        island = xp.take_along_axis(kin, kin.sum(axis=2).argmax(axis=1)[:, None, None], axis=1)[:, 0]
        # The nearest counts for most, or all cells would draw in to the middle of their island.
        places[tile] = backend.to_host(weighted_mean(normalized(island * by_rank), spots)[:, 0])
    return places
