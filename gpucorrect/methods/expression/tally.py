"""The one pass over the matrix: sums of weighted values by profile and by group."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.counts import N_MEASURES, SQUARE_STEPS, WEIGHT_STEPS, Cell
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.matrix.source import block_bytes
from gpucorrect.matrix.sums import PartialSums, merged
from gpucorrect.methods.expression.partition import Atlas, Partition
from gpucorrect.progress import track

STEPS = 1024
"""Of a logarithm, and of a weight per count, so that they too add up exactly."""
EXACT_BITS = 24
"""Of the whole numbers that float32 holds exactly."""


class Reading(NamedTuple):
    """How stored values become the layer's."""

    log_base: float
    """See `backends.counts`."""
    whole: bool
    """Whether they are counts."""
    factors: Any
    """What normalises each cell, or None."""
    logged: bool
    """Whether the layer holds logarithms."""
    seed: int


class Census(NamedTuple):
    """Batches x clusters, on the host. Each is a sum over the cells."""

    cells: NDArray[np.float64]
    weights: NDArray[np.float64]
    """A cell's weight is the number of genes that it has."""
    noise: NDArray[np.float64]
    """Of the weight, times the weight of one count: the variance that counting alone would give."""
    log_depths: NDArray[np.float64]
    log_depth_squares: NDArray[np.float64]
    log_totals: NDArray[np.float64]
    """Once normalised."""
    log_total_squares: NDArray[np.float64]


class Tally(NamedTuple):
    """On the device, apart from the census. A value is a gene's share of a cell's total, times the cell's weight."""

    cells: Dense
    """Cells x `len(Cell)`, without scales or stamp."""
    census: Census
    profile_sums: Dense
    profile_squares: Dense
    """Of each value squared, over its cell's weight."""
    group_sums: Dense
    blocks: list[Block] | None
    """The stored values, if they are few, to spare a pass."""


class _Share(NamedTuple):
    """What a worker sends of consecutive cells, in place of their values."""

    measures: NDArray[np.float32]
    by_profile: PartialSums
    by_group: PartialSums


def tally_cells(matrix: Matrix, reading: Reading, partition: Partition) -> Tally:
    """`matrix` gives the stored values."""
    backend, xp, n_genes = matrix.backend, matrix.backend.xp, matrix.shape[1]
    profiles, groups = (
        partition.of_cells(backend, table.astype(np.int32), -1) for table in (partition.profiles, partition.groups)
    )
    cells = _placed_cells(backend, partition)
    sums = xp.zeros((2, partition.n_profiles, n_genes), np.int64)
    group_sums = xp.zeros((1, partition.n_groups, n_genes), np.int64)
    blocks: list[Block] = []
    if matrix.source.on_cluster:
        labels = backend.to_host(profiles), backend.to_host(groups)
        jobs = [
            matrix.job(s, partial(_tally_apart, *reading[:2], *(a[s] for a in labels))) for s in matrix.source.spans
        ]
        (whole,) = track(matrix.source.run(jobs, _merged), "Fitting genes", 1)
        cells[:, :N_MEASURES] = backend.asarray(whole.measures)
        whole.by_profile.add_to(sums)
        whole.by_group.add_to(group_sums)
    else:
        held = 0
        for span, stored in matrix.map_blocks(lambda _: _itself, "Fitting genes"):
            block = backend.asarray(stored)
            held += block_bytes(block)
            blocks = [*blocks, block] if held <= backend.chunk_bytes() // 4 else []
            labelled = (profiles[span], sums), (groups[span], group_sums)
            cells[span, :N_MEASURES] = _add_block(backend, block, *reading[:2], *labelled)
    _finish(backend, cells, reading)
    return Tally(
        cells,
        _census(backend, cells, partition),
        _in_units(sums[0], WEIGHT_STEPS),
        _in_units(sums[1], SQUARE_STEPS * WEIGHT_STEPS**2),
        _in_units(group_sums[0], WEIGHT_STEPS),
        blocks if len(blocks) == len(matrix.source.spans) else None,
    )


def _add_block(backend: Backend, block: Block, log_base: float, whole: bool, profiles: Any, groups: Any) -> Dense:
    """`profiles` and `groups` are each the cells' labels and the sums to add to. Returns the cells' measures."""
    weighted, measures = backend.measure_cells(block, log_base, whole)
    backend.add_rows(weighted, profiles[0], profiles[1][0], measures[:, Cell.DETECTED], profiles[1][1])
    backend.add_rows(weighted, groups[0], groups[1][0])
    return measures


def _tally_apart(
    log_base: float, whole: bool, profiles: Indices, groups: Indices, backend: Backend, block: Block
) -> _Share:
    parts, labelled = [], []
    for labels, n_kinds in (profiles, 2), (groups, 1):
        present = np.unique(labels[labels >= 0])
        codes = np.where(labels < 0, -1, np.searchsorted(present, labels)).astype(np.int32)
        parts.append(PartialSums(present, backend.xp.zeros((n_kinds, len(present), block.shape[1]), np.int64)))
        labelled.append((backend.asarray(codes), parts[-1].values))
    return _Share(backend.to_host(_add_block(backend, block, log_base, whole, *labelled)), *parts)


def _merged(shares: list[_Share]) -> _Share:
    measures, by_profile, by_group = map(list, zip(*shares, strict=True))
    return _Share(np.concatenate(measures), merged(by_profile), merged(by_group))


def measure_cells(matrix: Matrix, reading: Reading, partition: Partition) -> Dense:
    """Only the table of cells, for values that have no counts."""
    cells = _placed_cells(matrix.backend, partition)
    for span, measures in matrix.map_blocks(lambda _: _measures_alone, "Measuring cells"):
        cells[span, :N_MEASURES] = matrix.backend.asarray(measures)
    _finish(matrix.backend, cells, reading)
    return cells


def _finish(backend: Backend, cells: Dense, reading: Reading) -> None:
    offset = int(np.random.default_rng(reading.seed).integers(1 << EXACT_BITS))
    cells[:, Cell.KEY] = cells[:, Cell.KEY].astype(np.int32) ^ offset
    cells[:, Cell.FACTOR] = 1 if reading.factors is None else backend.asarray(reading.factors)


def _placed_cells(backend: Backend, partition: Partition) -> Dense:
    places = np.ones((*partition.groups.shape, len(Cell)), np.float32)
    places[..., Cell.CLUSTER] = partition.profiles
    places[..., Cell.GROUP] = np.where(partition.fixed[:, None], -1, partition.groups)
    return partition.of_cells(backend, places, -1)


def _measures_alone(backend: Backend, block: Block) -> Dense:
    return backend.measure_cells(block, 0, True)[1]


def _itself(_: Backend, block: Block) -> Block:
    return block


def _in_units(sums: Any, steps: int) -> Dense:
    values = sums.astype(np.float32)
    values *= np.float32(1 / steps)
    return values


def _census(backend: Backend, cells: Dense, partition: Partition) -> Census:
    xp, weights, totals = backend.xp, cells[:, Cell.DETECTED], cells[:, Cell.TOTAL]
    sizes = xp.stack([totals / cells[:, Cell.UNIT], totals * cells[:, Cell.FACTOR]])
    sizes += sizes == 0
    logs = xp.rint(STEPS * xp.log(sizes))
    noise, squares = xp.rint(STEPS * weights * weights / sizes[0]), logs * logs
    terms = xp.stack([xp.sign(weights), weights, noise, logs[0], squares[0], logs[1], squares[1]], axis=1)
    sums = xp.zeros((partition.groups.size, len(Census._fields)), np.int64)
    backend.add_rows(terms, partition.pairs, sums)
    in_units = backend.to_host(sums) / [1, 1, STEPS, STEPS, STEPS**2, STEPS, STEPS**2]
    return Census(*in_units.T.reshape(-1, *partition.groups.shape))


def with_atlas(backend: Backend, tally: Tally, atlas: Atlas, partition: Partition) -> Tally:
    """Add the atlas's cells as the last batch. Their own spread is not kept, so they get that of counting."""
    assert atlas.detected is not None
    assert atlas.depths is not None
    members = partition.atlas_members(atlas)
    per_count, logs = atlas.detected / atlas.depths, np.log(atlas.depths)
    terms = np.ones_like(logs), atlas.detected, atlas.detected * per_count, logs, logs * logs
    for table, term in zip(census := tally.census, terms, strict=False):
        table[-1] = members @ term
    # The query is on the atlas's scale already.
    totals = census.log_totals.sum(axis=0) / np.maximum(census.cells[:-1].sum(axis=0), 1)
    census.log_totals[-1], census.log_total_squares[-1] = census.cells[-1] * totals, census.cells[-1] * totals**2
    # Each population is in one cluster, so the products are sparse.
    weights, noise = (sp.csr_matrix(members * term, dtype=np.float32) for term in (atlas.detected, per_count))
    sums = backend.asarray(weights @ atlas.profiles)
    squares = weights @ np.square(atlas.profiles) + noise @ atlas.profiles
    in_group = backend.asarray((partition.groups[-1] == np.arange(partition.n_groups)[:, None]).astype(np.float32))
    return tally._replace(
        profile_sums=tally.profile_sums + sums,
        profile_squares=tally.profile_squares + backend.asarray(squares),
        group_sums=tally.group_sums + in_group @ sums,
    )
