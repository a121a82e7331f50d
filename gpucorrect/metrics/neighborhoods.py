"""Samples of cells, and their exact neighbours among all cells."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices


class Neighbors(NamedTuple):
    """On the host. Row i of `rows` and `distances` belongs to `cells[i]`, nearest first and without the cell itself."""

    cells: Indices
    rows: Indices
    distances: NDArray[np.float32]

    def nearest(self, k: int) -> "Neighbors":
        return Neighbors(self.cells, self.rows[:, :k], self.distances[:, :k])


def sample_cells(order: Indices, size: int, groups: Indices | None = None, fewest: int = 0) -> Indices:
    """The first `size` cells of a random order, and later ones so that each group has `fewest` if it can."""
    chosen = np.arange(len(order)) < size
    if groups is not None:
        for places in members_of(groups[order]):
            chosen[places[:fewest]] = True
    return order[chosen]


def members_of(groups: Indices) -> list[Indices]:
    """The ascending positions of each code from 0 up. Negative codes belong to no group."""
    ends = np.bincount(groups + 1).cumsum()
    order: Indices = np.argsort(groups, kind="stable")
    return np.split(order, ends[:-1])[1:]


def find_neighbors(backend: Backend, points: Dense, cells: Indices, k: int, among: Indices | None = None) -> Neighbors:
    """`among` includes `cells`, and None means all. Where there are not `k` other cells, all are returned."""
    candidates = points if among is None else backend.take(points, among)
    found = backend.neighbors(backend.take(points, cells), candidates, min(k + 1, len(candidates)))
    rows, distances = map(backend.to_host, found)
    rows = rows if among is None else among[rows]
    others = rows != cells[:, None]
    others[others.all(axis=1), -1] = False  # copies of a cell can push the cell itself off its list
    shape = len(cells), rows.shape[1] - 1
    return Neighbors(cells, rows[others].reshape(shape), distances[others].reshape(shape))


def neighbors_within(
    backend: Backend, points: Dense, cells: Indices, groups: Indices, k_for: Callable[[Indices], int]
) -> Iterator[tuple[Indices, Neighbors]]:
    """Each group's members, with its `cells`' neighbours among them. A group is skipped if `k_for(members)` is 0."""
    for members, places in zip(members_of(groups), members_of(groups[cells]), strict=False):
        if len(places) and (k := k_for(members)):
            yield members, find_neighbors(backend, points, cells[places], k, members)
