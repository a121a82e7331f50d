"""Two-dimensional pictures of an embedding. With umap-learn, a command with a report takes five times as long."""

from typing import Any, Literal

import numpy as np
from numba import uint64

from gpucorrect.backends.cpu.threads import for_tiles, kernel
from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.metrics.local import Scores

Layout = Literal["neighbors", "pca"]

N_NEIGHBORS = 15
START_REACH = 10
EPOCHS = 800
REPULSIONS = 5
FEWEST_FOR_NEIGHBORS = 50


def flatten(backend: Backend, embeddings: list[Dense], layout: Layout, seed: int) -> list[Scores]:
    """Each as cells x 2, on the host. An embedding of two dimensions, such as a UMAP, is drawn as it is."""
    pictures, graphs = [], []
    for points in embeddings:
        places = _main_axes(backend.to_host(points))
        if layout == "neighbors" and points.shape[1] > 2 and len(places) >= FEWEST_FOR_NEIGHBORS and places.any():
            # Far outliers start near the rest, or they would leave most of the picture empty.
            scale = 2 * np.maximum(places.std(axis=0), 1e-3 * places[:, 0].std())
            places = np.ascontiguousarray(START_REACH * np.tanh(places / scale), np.float32)
            graphs.append((places, backend.to_host(backend.neighbors(points, None, N_NEIGHBORS)[0])))
        pictures.append(places)
    for_tiles(lambda i, _: _relax(*graphs[i], np.uint64(seed)), len(graphs), 1)
    return pictures


def _main_axes(points: Scores) -> Scores:
    if points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    centered = points.astype(np.float64) - points.mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered)[1][:, :-3:-1]
    return centered @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]]))


@kernel(fastmath=True)
def _relax(places: Any, neighbors: Any, state: Any) -> None:
    """UMAP's stochastic descent on 1 / (1 + d^3): a cell is drawn to a neighbour and pushed from random cells."""
    n, k = neighbors.shape
    one, limit = np.float32(1), np.float32(2)
    for epoch in range(EPOCHS):
        rate = np.float32(1 - epoch / EPOCHS)
        for i in range(uint64(n)):
            x, y = places[i, 0], places[i, 1]
            move_x = move_y = np.float32(0)
            for draw in range(REPULSIONS + 1):
                state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
                fraction = state >> uint64(32)
                if draw:
                    j = fraction * uint64(n) >> uint64(32)
                    dx, dy = x - places[j, 0], y - places[j, 1]
                    square = dx * dx + dy * dy
                    push = one / ((square + np.float32(1e-3)) * (square * np.sqrt(square) + one))
                    move_x += min(max(push * dx, -limit), limit)
                    move_y += min(max(push * dy, -limit), limit)
                else:  # the squared fraction favours nearer neighbours
                    j = uint64(neighbors[i, (fraction * fraction >> uint64(32)) * uint64(k) >> uint64(32)])
                    dx, dy = x - places[j, 0], y - places[j, 1]
                    gap = np.sqrt(dx * dx + dy * dy)
                    pull = rate * gap / (gap * gap * gap + one)
                    x, y = x - pull * dx, y - pull * dy
                    places[j, 0] += pull * dx
                    places[j, 1] += pull * dy
            places[i, 0], places[i, 1] = x + rate * move_x, y + rate * move_y
