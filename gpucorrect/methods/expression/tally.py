"""The one pass over the matrix: sums of weighted values by profile and by group."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucorrect.backends.counts import N_MEASURES, SQUARE_STEPS, WEIGHT_STEPS, Cell
from gpucorrect.backends.protocol import Backend, Block, Dense
from gpucorrect.matrix import Matrix
from gpucorrect.methods.expression.partition import Atlas, Partition

STEPS = 1024
"""Of a log depth, and of a weight per count, so that they too add up exactly."""


class Census(NamedTuple):
    """Batches x clusters, on the host. Each is a sum over the cells."""

    cells: NDArray[np.float64]
    weights: NDArray[np.float64]
    """A cell's weight is the number of genes that it has."""
    noise: NDArray[np.float64]
    """Of the weight, times the weight of one count: the variance that counting alone would give."""
    log_depths: NDArray[np.float64]
    log_depth_squares: NDArray[np.float64]


class Tally(NamedTuple):
    """On the device, apart from the census. A value is a gene's share of a cell's total, times the cell's weight."""

    cells: Dense
    """Cells x `len(Cell)`, filled in up to the group."""
    census: Census
    profile_sums: Dense
    profile_squares: Dense
    """Of each value squared, over its cell's weight."""
    group_sums: Dense


def tally_cells(matrix: Matrix, log_base: float, whole: bool, partition: Partition) -> Tally:
    """`matrix` gives the stored values."""
    backend, xp, n_genes = matrix.backend, matrix.backend.xp, matrix.shape[1]
    profiles, groups = (
        partition.of_cells(backend, table.astype(np.int32), -1) for table in (partition.profiles, partition.groups)
    )
    cells = _placed_cells(backend, partition)
    sums, squares = xp.zeros((2, partition.n_profiles, n_genes), np.int64)
    group_sums = xp.zeros((partition.n_groups, n_genes), np.int64)
    for span, found in matrix.map_blocks(lambda _: partial(_measure, log_base, whole), "Fitting genes"):
        weighted, measures = map(backend.asarray, found)
        cells[span, :N_MEASURES] = measures
        backend.add_rows(weighted, profiles[span], sums, measures[:, Cell.DETECTED], squares)
        backend.add_rows(weighted, groups[span], group_sums)
    return Tally(
        cells,
        _census(backend, cells, partition),
        _in_units(sums, WEIGHT_STEPS),
        _in_units(squares, SQUARE_STEPS * WEIGHT_STEPS**2),
        _in_units(group_sums, WEIGHT_STEPS),
    )


def measure_cells(matrix: Matrix, partition: Partition) -> Dense:
    """Only the table of cells, for values that have no counts."""
    cells = _placed_cells(matrix.backend, partition)
    for span, measures in matrix.map_blocks(lambda _: _measures_alone, "Measuring cells"):
        cells[span, :N_MEASURES] = matrix.backend.asarray(measures)
    return cells


def _placed_cells(backend: Backend, partition: Partition) -> Dense:
    places = np.ones((*partition.groups.shape, len(Cell)), np.float32)
    places[..., Cell.CLUSTER] = partition.profiles
    places[..., Cell.GROUP] = np.where(partition.fixed[:, None], -1, partition.groups)
    return partition.of_cells(backend, places, -1)


def _measures_alone(backend: Backend, block: Block) -> Dense:
    return backend.measure_cells(block, 0, True)[1]


def _measure(log_base: float, whole: bool, backend: Backend, block: Block) -> tuple[Block, Dense]:
    return backend.measure_cells(block, log_base, whole)


def _in_units(sums: Any, steps: int) -> Dense:
    values = sums.astype(np.float32)
    values *= np.float32(1 / steps)
    return values


def _census(backend: Backend, cells: Dense, partition: Partition) -> Census:
    xp, weights = backend.xp, cells[:, Cell.DETECTED]
    depths = xp.maximum(cells[:, Cell.TOTAL] / cells[:, Cell.UNIT], 1)
    logs = xp.rint(STEPS * xp.log(depths))
    terms = xp.stack(
        [xp.sign(weights), weights, xp.rint(STEPS * weights * weights / depths), logs, logs * logs], axis=1
    )
    sums = xp.zeros((partition.groups.size, len(Census._fields)), np.int64)
    backend.add_rows(terms, partition.pairs, sums)
    in_units = backend.to_host(sums) / [1, 1, STEPS, STEPS, STEPS**2]
    return Census(*in_units.T.reshape(-1, *partition.groups.shape))


def with_atlas(backend: Backend, tally: Tally, atlas: Atlas, partition: Partition) -> Tally:
    """Add the atlas's cells as the last batch. Their own spread is not kept, so they get that of counting."""
    assert atlas.detected is not None
    assert atlas.depths is not None
    members = partition.atlas_members(atlas)
    per_count, logs = atlas.detected / atlas.depths, np.log(atlas.depths)
    terms = np.ones_like(logs), atlas.detected, atlas.detected * per_count, logs, logs * logs
    for table, term in zip(tally.census, terms, strict=True):
        table[-1] = members @ term
    weights = (members * atlas.detected).astype(np.float32)
    sums = backend.asarray(weights @ atlas.profiles)
    squares = weights @ atlas.profiles**2 + (members * per_count).astype(np.float32) @ atlas.profiles
    in_group = backend.asarray((partition.groups[-1] == np.arange(partition.n_groups)[:, None]).astype(np.float32))
    return tally._replace(
        profile_sums=tally.profile_sums + sums,
        profile_squares=tally.profile_squares + backend.asarray(squares),
        group_sums=tally.group_sums + in_group @ sums,
    )
