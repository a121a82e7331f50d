"""How much deeper or shallower each group must become. Depth decides what is detected, even after normalising."""

import numpy as np
from numpy.typing import NDArray

from gpucorrect.methods.expression.partition import Partition
from gpucorrect.methods.expression.tally import Census
from gpucorrect.methods.expression.tuning import Tuning

Floats = NDArray[np.float64]

ROUNDS = 10


def depth_gains(census: Census, measured: NDArray[np.float32], partition: Partition, tuning: Tuning) -> Floats:
    """Batches x clusters. Log depth is a cluster's, plus its batch's, plus its group's.

    A batch that `measured` only a share of the profile is as deep as one with that many more counts.
    """
    lacking = -np.log(measured, dtype=np.float64)
    squares = census.log_depth_squares + lacking * (2 * census.log_depths + lacking * census.cells)
    census = census._replace(log_depths=census.log_depths + lacking * census.cells, log_depth_squares=squares)
    gains = np.ones(census.cells.shape)
    for level in np.unique(partition.levels):
        members = partition.levels == level
        own = Census(*(table[members] for table in census))
        groups = np.unique(partition.groups[members], return_inverse=True)[1]
        if own.cells.any():
            gains[members] = _gains_in_level(own, groups, partition.fixed[members], tuning)
    return gains / measured


def _gains_in_level(census: Census, groups: NDArray[np.integer], fixed: NDArray[np.bool_], tuning: Tuning) -> Floats:
    cells, logs = census.cells, census.log_depths
    sizes, cluster_sizes = cells.sum(axis=1), np.maximum(cells.sum(axis=0), 1)
    scatter = (census.log_depth_squares - logs**2 / np.maximum(cells, 1)).sum()
    variance = max(scatter, 0) / max(cells.sum() - np.count_nonzero(cells), 1) + 1e-3
    batches = np.zeros(len(cells))
    for _ in range(ROUNDS):
        clusters = (logs.sum(axis=0) - batches @ cells) / cluster_sizes
        batches = (logs.sum(axis=1) - cells @ clusters) / np.maximum(sizes, 1)
    left = np.bincount(groups.ravel(), (logs - cells * (batches[:, None] + clusters)).ravel())
    group_sizes = np.bincount(groups.ravel(), cells.ravel())
    batches = _shrunk(batches - np.average(batches, weights=sizes), sizes, variance, tuning)
    effects = batches[:, None] + _shrunk(left / np.maximum(group_sizes, 1), group_sizes, variance, tuning)[groups]
    if sizes[fixed].any():
        target = np.average(effects[fixed], axis=0, weights=sizes[fixed])
    else:
        shallow = np.quantile(batches, tuning.shallow_share, weights=sizes, method="inverted_cdf")
        target = np.minimum(0, shallow + np.log(tuning.most_gain))
    changes = np.where(np.abs(target - effects) > tuning.same_depth, target - effects, 0)
    return np.minimum(np.exp(changes), tuning.most_gain)


def _shrunk(means: Floats, sizes: NDArray[np.number], variance: float, tuning: Tuning) -> Floats:
    """Posterior means under one normal prior, which has no width unless they differ by more than chance."""
    n = np.count_nonzero(sizes)
    excess = (sizes * means**2).sum() - tuning.margin * n * variance
    if excess < tuning.significance * tuning.margin * np.sqrt(2 * n) * variance:
        return np.zeros_like(means)
    prior = excess / sizes.sum()
    return means * prior * sizes / (prior * sizes + variance)
