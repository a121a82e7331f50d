"""What a batch does to a whole cell: its depth, and the total of its normalised values.

Depth decides what is detected, even after normalising. Totals differ where genes were dropped after normalising.
"""

import numpy as np
from numpy.typing import NDArray

from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.tally import Census
from gpucorrect.methods.expression.tuning import Tuning

Floats = NDArray[np.floating]

ROUNDS = 10


def depth_gains(census: Census, present: Floats, partition: Partition, tuning: Tuning) -> Floats:
    """Batches x clusters: what each depth must be multiplied by.

    A batch in which only a share of the profile is `present` is as deep as one with that many more counts.
    """
    gains, lacking = np.ones(census.cells.shape), -np.log(present, dtype=np.float64)
    logs = census.log_depths + lacking * census.cells
    squares = census.log_depth_squares + lacking * (census.log_depths + logs)
    for members in _peers(census, partition):
        sizes, fixed = census.cells[members].sum(axis=1), partition.fixed[members]
        effects = _effects(census.cells[members], logs[members], squares[members], partition.groups[members], tuning)
        if sizes[fixed].any():
            target = np.average(effects[fixed], axis=0, weights=sizes[fixed])
        else:
            means = (effects * census.cells[members]).sum(axis=1) / np.maximum(sizes, 1)
            shallow = np.quantile(means, tuning.shallow_share, weights=sizes, method="inverted_cdf")
            target = np.minimum(0, shallow + np.log(tuning.most_gain))
        gains[members] = np.minimum(_noticeable(target - effects, tuning.same_depth), tuning.most_gain)
    return gains / present


def total_gains(census: Census, present: Floats, measured: Floats, partition: Partition, tuning: Tuning) -> Floats:
    """Batches x clusters: what brings normalised values to a common total.

    That is the fixed batches', or else the mean; but a batch that `measured` only some genes has no say in it.
    """
    gains = np.ones(census.cells.shape)
    for members in _peers(census, partition):
        cells, share = census.cells[members], measured[members]
        tables = cells, census.log_totals[members], census.log_total_squares[members]
        effects = _effects(*tables, partition.groups[members], tuning)
        say = cells.sum(axis=1, keepdims=True) * np.where(partition.fixed[members], 1e6, 1)[:, None]
        say = say * np.where(share > share.max(axis=0) - tuning.unmeasured_share, 1, 1e-12)
        target = np.average(effects - np.log(present[members]), axis=0, weights=say)
        gains[members] = _noticeable(target - effects, tuning.same_total)
    return gains


def _peers(census: Census, partition: Partition) -> list[NDArray[np.bool_]]:
    peers = partition.peers
    return [peers == number for number in np.unique(peers[census.cells.any(axis=1)])]


def _noticeable(log_changes: Floats, least: float) -> Floats:
    return np.exp(np.where(np.abs(log_changes) > least, log_changes, 0))


def _effects(cells: Floats, sums: Floats, squares: Floats, groups: NDArray[np.integer], tuning: Tuning) -> Floats:
    """A cell's value is its cluster's, plus its batch's, plus its group's. Gives the last two, which average 0."""
    sizes, cluster_sizes, groups = cells.sum(axis=1), np.maximum(cells.sum(axis=0), 1), groups - groups.min()
    scatter = (squares - sums**2 / np.maximum(cells, 1)).sum()
    variance = max(scatter, 0) / max(cells.sum() - np.count_nonzero(cells), 1) + 1e-3
    batches: Floats = np.zeros(len(cells))
    for _ in range(ROUNDS):
        clusters = (sums.sum(axis=0) - batches @ cells) / cluster_sizes
        batches = (sums.sum(axis=1) - cells @ clusters) / np.maximum(sizes, 1)
    left = np.bincount(groups.ravel(), (sums - cells * (batches[:, None] + clusters)).ravel())
    group_sizes = np.bincount(groups.ravel(), cells.ravel())
    batches = _shrunk(batches - np.average(batches, weights=sizes), sizes, variance, tuning)
    return batches[:, None] + _shrunk(left / np.maximum(group_sizes, 1), group_sizes, variance, tuning)[groups]


def _shrunk(means: Floats, sizes: NDArray[np.number], variance: float, tuning: Tuning) -> Floats:
    """Posterior means under one normal prior, which has no width unless they differ by more than chance."""
    n = np.count_nonzero(sizes)
    excess = (sizes * means**2).sum() - tuning.margin * n * variance
    if excess < tuning.significance * tuning.margin * np.sqrt(2 * n) * variance:
        return np.zeros_like(means)
    prior = excess / sizes.sum()
    return means * prior * sizes / (prior * sizes + variance)
