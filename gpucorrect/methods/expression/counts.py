"""The correction of counts, from the matrix to the tables that are stored."""

from typing import Any, NamedTuple

import numpy as np

from gpucorrect.backends.counts import N_BANDS, Cell, Tables
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.matrix import Matrix
from gpucorrect.matrix.source import stack
from gpucorrect.methods.design import Design
from gpucorrect.methods.expression.depth import depth_gains, total_gains
from gpucorrect.methods.expression.partition import Atlas, Partition
from gpucorrect.methods.expression.polish import Trial, polish
from gpucorrect.methods.expression.pooling import find_pooling
from gpucorrect.methods.expression.ratios import fit_ratios
from gpucorrect.methods.expression.tally import Reading, tally_cells, with_atlas
from gpucorrect.methods.expression.tuning import Tuning


class CountModel(NamedTuple):
    """On the device, apart from the depths."""

    cells: Dense
    """Cells x `len(Cell)`."""
    ratios: Dense
    sources: Dense
    """See `Tables`."""
    depths: Any
    """A typical cell's counts in each cluster, once corrected."""
    off: Any
    unmeasured: Any
    """See `Lacking`."""

    def in_part(self, share: float) -> "CountModel":
        """Every factor is raised to the power `share`, in place. At 0 nothing changes."""
        if share < 1:
            self.ratios[...] = self.ratios**share * (self.ratios > 0)
            self.cells[:, Cell.SCALE : Cell.EXPOSURE + 1] **= share
        return self


def fit_counts(
    matrix: Matrix, reading: Reading, design: Design, partition: Partition, atlas: Atlas | None, tuning: Tuning
) -> CountModel:
    """`matrix` gives the stored values."""
    backend = matrix.backend
    tally = tally_cells(matrix, reading, partition)
    if atlas is not None:
        tally = with_atlas(backend, tally, atlas, partition)
    census, cells = tally.census, tally.cells
    pooling = find_pooling(partition, backend.to_host(tally.group_sums), *census[:3]) if partition.replicates else None
    found = fit_ratios(backend, tally, partition, pooling, tuning)
    gains = depth_gains(census, found.present, partition, tuning)
    divisors = gains / total_gains(census, found.present, found.measured, partition, tuning)
    scales = np.stack([gains * found.totals, divisors, 1 / found.totals], axis=2, dtype=np.float32)
    cells[:, Cell.SCALE : Cell.EXPOSURE + 1] = partition.of_cells(backend, scales, 1)
    logs, sizes = (
        partition.by_profile(table).sum(axis=0)
        for table in (census.log_depths + census.cells * np.log(gains), census.cells)
    )
    depths = np.exp(logs / np.maximum(sizes, 1))
    small = census.weights.sum() <= tuning.polished_values
    if small and atlas is None and reading.logged and bool(found.priors.any()):
        rows = np.concatenate([batch.cells for batch in design.batches])
        block = matrix.take(rows) if tally.blocks is None else backend.take(stack(backend, tally.blocks), rows)
        trial = Trial(block, backend.take(cells, rows), backend.to_host(partition.pairs)[rows])
        tables = look_up_tables(
            backend, found.ratios, backend.to_host(found.sources), depths, np.arange(block.shape[1])
        )
        on = (~found.lacking.off).astype(np.float32)
        polish(backend, trial, tables, reading.log_base, partition, pooling, on, found.priors > 0, tuning)
    return CountModel(cells, found.ratios, found.sources, depths, *found.lacking[:2])


def look_up_tables(backend: Backend, ratios: Any, sources: Any, depths: Any, genes: Indices) -> Tables:
    """From a model on the host, for a block whose columns are `genes` of it, or -1."""
    columns = np.full(ratios.shape[1], -1, np.int32)
    columns[genes[genes >= 0]] = np.flatnonzero(genes >= 0)
    # A band is a power of two of the counts that a typical cell could gain. It is exact on any machine.
    due = sources[:, :, 0] * depths[:, None]
    bands = np.where(due > 0, np.clip(-np.frexp(due)[1], 0, N_BANDS - 1), N_BANDS).astype(np.uint8)
    order = np.argsort(bands, axis=1, kind="stable").astype(np.int32)
    ends = np.stack([np.bincount(row, minlength=N_BANDS)[:N_BANDS].cumsum() for row in bands]).astype(np.int32)
    return Tables(*map(backend.asarray, (ratios, sources, order, ends, genes.astype(np.int32), columns)))
