"""Populations that a batch told apart before its correction, and no longer does.

Cells of one batch differ by no batch effect, so whatever separates two of its clusters is biology or cell quality.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Dense, Indices, Labels
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.neighborhoods import members_of
from gpucorrect.metrics.silhouettes import one_hot

EXAMINED_IN_ALL = 100_000
FEWEST_EXAMINED, MOST_EXAMINED = 1000, 5000
"""Of one batch, if it has them. Fewer would hide a state, so of very many batches only some are examined."""
N_NEIGHBORS = 10
SMALLEST_POPULATION = 20
DISTINCT = 0.8
"""A separation, which is 1 if two clusters share no neighbours and 0 if they are mixed at random."""
ERASED_LOSS = 0.3
"""Of separation, in any one batch."""
BLURRED_LOSS, BLURRED_GAP = 0.1, 0.8
"""A smaller loss counts if it is usual among several batches, and the centres come this much closer."""
SAME_CONTRAST = 0.7
"""The largest difference of two pairs' contrasts, relative to their length, for them to be the same populations."""
MOST_TRIED, MOST_NAMED = 200, 10


class Lost(NamedTuple):
    """A population and the one that it ran into, batch by batch, the greatest loss first."""

    batches: Indices
    cells: list[Indices]
    others: list[Indices]
    before: Scores
    after: Scores
    """Their separations."""

    @property
    def erased(self) -> bool:
        return bool(self.before[0] - self.after[0] >= ERASED_LOSS)

    def repeats(self, other: "Lost") -> bool:
        """Whether most of its cells are on one side of `other`, as when clusters cut a population in two."""
        cells = np.concatenate(self.cells)
        return any(np.isin(cells, np.concatenate(side)).mean() > 0.5 for side in (other.cells, other.others))


def examined_cells(batches: Indices, seed: int) -> list[Indices]:
    """A random sample from each of the batches that are large enough for two populations."""
    order = np.random.default_rng(seed).permutation(len(batches))
    members = [order[places] for places in members_of(batches[order]) if len(places) >= 2 * SMALLEST_POPULATION]
    size = int(np.clip(EXAMINED_IN_ALL // max(len(members), 1), FEWEST_EXAMINED, MOST_EXAMINED))
    samples = [members[batch][:size] for batch in np.random.default_rng(seed).permutation(len(members))]
    return samples[: int(np.searchsorted(np.cumsum([len(cells) for cells in samples]), EXAMINED_IN_ALL)) + 1]


class Populations:
    """The clusters of each batch before correction, and the pairs of them that are distinct."""

    def __init__(self, backend: Backend, before: Dense, batches: Indices, examined: list[Indices]) -> None:
        self._backend, self._cells = backend, np.concatenate(examined)
        self._offsets = np.cumsum([0, *map(len, examined)])
        points, graph = self._graph(before)
        names = backend.to_host(backend.segment_louvain(graph, self._offsets, np.ones(len(examined))))
        self._clusters = pd.factorize(names)[0]
        self._members = [self._cells[places] for places in members_of(self._clusters)]
        self._before = _Layout(points, backend.to_host(graph), self._clusters)
        self._owners = batches[[cells[0] for cells in self._members]]
        sizes, same_batch = self._before.sizes, one_hot(self._owners) @ one_hot(self._owners).T
        pairs = np.column_stack(sp.triu(same_batch, 1).nonzero())
        pairs = pairs[sizes[pairs].min(axis=1) >= SMALLEST_POPULATION]
        pairs = np.take_along_axis(pairs, np.argsort(sizes[pairs], axis=1, kind="stable"), axis=1)
        self._pairs = pairs[self._before.separations(pairs) >= DISTINCT] if len(pairs) else pairs

    def lost_in(self, corrected: Dense) -> list[Lost]:
        """The greatest loss first."""
        if not len(pairs := self._pairs):
            return []
        points, graph = self._graph(corrected)
        layout = _Layout(points, self._backend.to_host(graph), self._clusters)
        before, after = self._before.separations(pairs), layout.separations(pairs)
        losses, closer = before - after, layout.gaps(pairs) < BLURRED_GAP * self._before.gaps(pairs)
        touched = losses >= BLURRED_LOSS / 2  # batches where it stayed intact are not named
        found: list[Lost] = []
        for alike, turned in self._same_populations(losses, (losses >= ERASED_LOSS) | closer):
            owners = self._owners[pairs[alike, 0]]
            worst = alike[np.sort(np.unique(owners, return_index=True)[1])]  # a pair of each batch
            usual = len(worst) > 1 and np.median(losses[worst] * closer[worst]) >= BLURRED_LOSS
            if len(found) < MOST_NAMED and (usual or losses[worst[0]] >= ERASED_LOSS):
                sides = np.where(turned[:, None], pairs[alike, ::-1], pairs[alike])
                worst = worst[touched[worst]]
                batches = self._owners[pairs[worst, 0]]
                cells, others = (
                    [self._union(side[touched[alike] & (owners == batch)]) for batch in batches] for side in sides.T
                )
                lost = Lost(batches, cells, others, before[worst], after[worst])
                found += [] if any(map(lost.repeats, found)) else [lost]
        return found

    def _same_populations(self, losses: Scores, suspect: NDArray[np.bool_]) -> Iterator[tuple[Indices, Indices]]:
        """For each damaged pair: those with its contrast in any batch, by falling loss, and which are reversed."""
        centers = self._before.centers
        contrasts = centers[self._pairs[:, 0]] - centers[self._pairs[:, 1]]
        squares, order = np.square(contrasts).sum(axis=1), np.argsort(-losses, kind="stable")
        waiting = suspect & (losses >= BLURRED_LOSS)
        for _ in range(MOST_TRIED):
            if not waiting.any():
                return
            first = order[waiting[order]][0]
            products = contrasts @ contrasts[first]
            near = squares + squares[first] - 2 * np.abs(products) <= SAME_CONTRAST**2 * squares[first]
            alike = order[near[order] & (losses[order] <= losses[first])]
            waiting[alike] = False
            yield alike, products[alike] < 0

    def _union(self, clusters: Indices) -> Indices:
        return np.concatenate([self._members[cluster] for cluster in np.unique(clusters)])

    def _graph(self, embedding: Dense) -> tuple[Scores, Labels]:
        """The examined cells on the host, and on the device their neighbours in their own batch."""
        backend, points = self._backend, self._backend.take(embedding, self._cells)
        graph = backend.segment_neighbors(points, self._offsets, None, self._offsets, N_NEIGHBORS)[0]
        return backend.to_host(points), graph


@dataclass(frozen=True)
class _Layout:
    """How fixed clusters lie in one embedding. `pairs` are pairs x 2 clusters."""

    points: Scores
    neighbors: Indices
    clusters: Indices

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.clusters)

    @cached_property
    def centers(self) -> Scores:
        return one_hot(self.clusters).T @ self.points.astype(np.float64) / self.sizes[:, None]

    def separations(self, pairs: Indices) -> Scores:
        """One less, for each of the two, the share of its neighbours in the pair that belong to the other."""
        ends = np.repeat(self.clusters, self.neighbors.shape[1]), self.clusters[self.neighbors.ravel()]
        links = sp.csr_array((np.ones(self.neighbors.size), ends), shape=(len(self.sizes),) * 2)
        across = np.column_stack([links[pairs[:, 0], pairs[:, 1]], links[pairs[:, 1], pairs[:, 0]]])
        return 1 - (across / np.maximum(across + links.diagonal()[pairs], 1)).sum(axis=1)

    def gaps(self, pairs: Indices) -> Scores:
        """The distance of the centres, less what their errors explain, over the clusters' radius."""
        squares = np.square(self.points - self.centers[self.clusters]).sum(axis=1)
        variances = np.bincount(self.clusters, squares) / np.maximum(self.sizes - 1, 1)
        apart = np.square(self.centers[pairs[:, 0]] - self.centers[pairs[:, 1]]).sum(axis=1)
        apart = np.maximum(apart - (variances / self.sizes)[pairs].sum(axis=1), 0)
        return np.sqrt(apart) / np.sqrt(np.maximum(variances[pairs].mean(axis=1), np.finfo(np.float32).tiny))
