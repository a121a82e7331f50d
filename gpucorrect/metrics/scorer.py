"""Each metric of one embedding, on plain arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.metrics import local
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.neighborhoods import Neighbors, find_neighbors, neighbors_within, sample_cells
from gpucorrect.metrics.silhouettes import silhouette_widths

N_SCORED = 3000
PERPLEXITY = 30
ALPHA = 0.05
KMEANS_RUNS = 10
KMEANS_CELLS = 10_000
FEWEST_KBET_CELLS, MOST_KBET_CELLS = 10, 3 * PERPLEXITY
SHARE_NEIGHBORS = 15
"""For `mixing`, `purity` and `kept`."""
FEWEST_PER_LABEL = 20
"""Scored for `purity`, however rare the label."""
SMALLEST_LABEL = 10
FEWEST_PER_BATCH = 5
"""Scored for its own mixing, however small the batch."""

Row = dict[str, Any]
"""Scores by name. `purities`, `batches` and `design` have one for each label, batch and design column."""


def f1(mixing: float, purity: float) -> float:
    """The harmonic mean of a batch score and a cell-type score, each clipped to 0 (worst) to 1 (best)."""
    mixing, purity = np.clip([mixing, purity], 0, 1)
    return float(2 * mixing * purity / (mixing + purity)) if mixing + purity else 0.0


def mean_of(parts: Sequence[np.ndarray]) -> float:
    return float(np.concatenate(parts).mean()) if len(parts) else np.nan


def kbet_cells(sizes: Indices) -> int:
    """The default neighbourhood, the cell included: what kBET itself takes for two batches, within bounds.

    Its rule, a quarter of the mean batch, leaves the test without power where batches are many and small.
    """
    return int(np.clip(sizes.sum() // 8, FEWEST_KBET_CELLS, MOST_KBET_CELLS))


@dataclass(frozen=True)
class Scorer:
    """Scores a sample of cells against all cells. Labels are codes from 0, or -1 for a cell that has none."""

    backend: Backend
    points: Dense
    n_scored: int
    seed: int

    def sample(self, codes: Indices | None = None, *, size: int | None = None, fewest: int = 0) -> Indices:
        """The same for every embedding, and only of cells that have a code."""
        order = np.random.default_rng(self.seed).permutation(len(self.points))
        order = order if codes is None else order[codes[order] >= 0]
        return sample_cells(order, size or self.n_scored, codes if fewest else None, fewest)

    def neighbors(self, cells: Indices, k: int, codes: Indices) -> Neighbors:
        """Among the cells that have a code."""
        among = None if codes.min() >= 0 else np.flatnonzero(codes >= 0)
        return find_neighbors(self.backend, self.points, cells, k, among)

    def shared_groups(
        self, batches: Indices, groups: Indices, largest: int | None = None
    ) -> Iterator[tuple[Indices, Neighbors]]:
        """For each group that several batches share: its members, and neighbours among them."""

        def k_for(members: Indices) -> int:
            sizes = np.bincount(batches[members])
            return (largest or max(kbet_cells(sizes), SHARE_NEIGHBORS + 1)) - 1 if _is_testable(sizes) else 0

        return neighbors_within(self.backend, self.points, self.sample(groups), groups, k_for)

    def batch_neighbors(self, batches: Indices) -> list[Neighbors]:
        """Each scored cell's neighbours in its own batch."""

        def k_for(members: Indices) -> int:
            return min(SHARE_NEIGHBORS, len(members) // 4)

        return [near for _, near in neighbors_within(self.backend, self.points, self.sample(), batches, k_for)]

    def silhouettes(self, *labelings: Indices) -> list[float]:
        """Scores cells with a code in the first labeling; on large data fewer, as widths vary little but cost most."""
        size = -(-self.n_scored // 3) if len(self.points) > 10 * self.n_scored else self.n_scored
        widths = silhouette_widths(self.backend, self.points, self.sample(labelings[0], size=size), list(labelings))
        return [float(part.mean()) for part in widths]

    def kmeans_ari(self, labels: Indices, *others: Indices, n_runs: int = KMEANS_RUNS) -> list[float]:
        """With a cluster for each label: the clusters' mean agreement with the labels, and with other labelings."""
        from sklearn.cluster import KMeans  # slow to import, and needed only with labels
        from sklearn.metrics import adjusted_rand_score

        cells = self.sample(labels, size=max(self.n_scored, KMEANS_CELLS))
        points = self.backend.to_host(self.backend.take(self.points, cells))
        model = KMeans(len(np.unique(labels[cells])), n_init=1, random_state=np.random.RandomState(self.seed))
        with threadpool_limits(1, "openmp"), warnings.catch_warnings():  # threads would change the order of sums
            warnings.filterwarnings("ignore", "Number of distinct clusters")
            runs = [model.fit_predict(points) for _ in range(n_runs)]
        return [float(np.mean([adjusted_rand_score(codes[cells], run) for run in runs])) for codes in (labels, *others)]

    def table_row(self, batches: Indices, labels: Indices | None, groups: Indices, design: Sequence[Indices]) -> Row:
        """Every metric that the labels allow, and each `design` column's mixing. Cells mix only within `groups`."""
        row: Row = {}
        near = None
        if batches.any():
            near = self.neighbors(self.sample(), 3 * PERPLEXITY - 1, batches)
            row |= self._batch_scores(near, batches, groups, design)
        if labels is not None:
            row |= self._label_scores(near if labels.min() >= 0 else None, labels, batches)
        if batches.any() and labels is not None:
            row |= _f1_scores(row, batches.max() + 1, labels.max() + 1)
        elif batches.any():
            (row["batch_silhouette"],) = self.silhouettes(batches)
        return row

    def _batch_scores(self, near: Neighbors, batches: Indices, groups: Indices, design: Sequence[Indices]) -> Row:
        everywhere: list[tuple[Indices, Neighbors]] = [(np.arange(len(batches)), near)]
        row: Row = {"kbet": acceptance(everywhere, batches), "ilisi": median_lisi(near, batches)}
        shared = everywhere
        if groups.any():
            shared = list(self.shared_groups(batches, groups))
            row["kbet_within"] = acceptance(shared, batches)
        row |= {"mixing": _mixing(shared, batches), "design": [_mixing(shared, codes) for codes in design]}
        return row | {"batches": self._mixing_by_batch(shared, batches, groups)}

    def _mixing_by_batch(self, shared: list[tuple[Indices, Neighbors]], batches: Indices, groups: Indices) -> Scores:
        """NaN for a batch that shares no group with another."""
        enough = sample_cells(self.sample(groups, size=len(groups)), self.n_scored, batches, FEWEST_PER_BATCH)

        def k_for(members: Indices) -> int:
            return SHARE_NEIGHBORS * _is_testable(np.bincount(batches[members]))

        totals, extra = np.zeros((2, batches.max() + 1)), enough[self.n_scored :]
        for members, near in chain(shared, neighbors_within(self.backend, self.points, extra, groups, k_for)):
            shares = local.mixed_shares(near.nearest(SHARE_NEIGHBORS), batches, members)
            totals += [np.bincount(batches[near.cells], share, totals.shape[1]) for share in shares]
        return np.divide(totals[0], totals[1], out=np.full(totals.shape[1], np.nan), where=totals[1] > 0)

    def _label_scores(self, near: Neighbors | None, labels: Indices, batches: Indices) -> Row:
        if near is None:
            near = self.neighbors(self.sample(labels), 3 * PERPLEXITY - 1, labels)
        rare = np.setdiff1d(self.sample(labels, fewest=FEWEST_PER_LABEL), near.cells)
        parts = [near, self.neighbors(rare, SHARE_NEIGHBORS, labels)] if len(rare) else [near]
        purities = _purities(parts, labels)
        row: Row = {"purities": purities, "purity": purities.mean(), "clisi": median_lisi(near, labels)}
        labelings = {"label": labels, "batch": batches} if batches.any() else {"label": labels}
        for metric, values in (("silhouette", self.silhouettes), ("ari", self.kmeans_ari)):
            row |= {f"{name}_{metric}": x for name, x in zip(labelings, values(*labelings.values()), strict=True)}
        return row


def acceptance(
    groups: Sequence[tuple[Indices, Neighbors]], batches: Indices, size: int | None = None, alpha: float = ALPHA
) -> float:
    """kBET's acceptance rate over groups, each given as its members and its scored cells' neighbours."""
    tested = ((np.bincount(batches[members]), near) for members, near in groups)
    return mean_of(
        [
            local.kbet_accepted(near.nearest((size or kbet_cells(sizes)) - 1), batches, sizes, alpha)
            for sizes, near in tested
        ]
    )


def _mixing(groups: Sequence[tuple[Indices, Neighbors]], codes: Indices) -> float:
    """NaN if no group has two codes."""
    shares = [np.sum(local.mixed_shares(near.nearest(SHARE_NEIGHBORS), codes, members), 1) for members, near in groups]
    found, expected = np.sum(shares, axis=0) if shares else (0, 0)
    return float(found / expected) if expected else np.nan


def _is_testable(sizes: Indices) -> bool:
    return bool(np.count_nonzero(sizes) > 1 and sizes.sum() >= 2 * FEWEST_KBET_CELLS)


def median_lisi(near: Neighbors, codes: Indices, perplexity: float = PERPLEXITY) -> float:
    """With too few cells for the perplexity, it is a third of them."""
    return float(np.median(local.inverse_simpson(near, codes, min(perplexity, (near.rows.shape[1] + 1) / 3))))


def _purities(parts: list[Neighbors], labels: Indices) -> pd.Series:
    sizes = np.bincount(labels[labels >= 0])
    own = np.concatenate([labels[near.cells] for near in parts])
    same = np.concatenate(
        [(labels[near.rows[:, :SHARE_NEIGHBORS]] == labels[near.cells, None]).sum(1) for near in parts]
    )
    counted = np.flatnonzero(sizes >= SMALLEST_LABEL)
    possible = np.bincount(own)[counted] * np.minimum(sizes[counted] - 1, SHARE_NEIGHBORS)
    return pd.Series(np.bincount(own, same)[counted] / possible, index=counted)


def _f1_scores(row: Row, n_batches: int, n_labels: int) -> Row:
    return {
        "f1_lisi": f1((row["ilisi"] - 1) / (n_batches - 1), (n_labels - row["clisi"]) / (n_labels - 1)),
        "f1_silhouette": f1((1 - row["batch_silhouette"]) / 2, (1 + row["label_silhouette"]) / 2),
        "f1_ari": f1(1 - row["batch_ari"], row["label_ari"]),
    }
