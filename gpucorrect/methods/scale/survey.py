"""The first pass over a matrix: a summary of every cell, and a way to look at a few without another pass."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.protocol import Backend, Block, Indices, RowSummary
from gpucorrect.matrix import Matrix, open_matrix
from gpucorrect.matrix.source import block_bytes, stack

SAMPLED_CELLS = 400
FEWEST_OF_A_BATCH = 16
LARGEST_LOOK_BYTES = 700_000
"""What one look may fetch from a GPU."""


class Survey(NamedTuple):
    summary: RowSummary
    batches: Indices
    """Each cell's batch."""
    at_hand: Matrix
    cells: Indices
    """The cell in each row of `at_hand`."""

    def choose(self, batches: Indices, n_cells: int) -> Indices:
        """Rows of `at_hand`, from the given batches."""
        rows = np.flatnonzero(np.isin(self.batches[self.cells], batches, kind="table"))
        waits = _waits(RowSummary._make(field[self.cells[rows]] for field in self.summary))
        first = np.argpartition(waits, n_cells)[:n_cells] if len(rows) > n_cells else np.arange(len(rows))
        return rows[first[np.isfinite(waits[first])]]

    def look(self, rows: Indices) -> sp.csr_matrix:
        """The rows on the host; if they are large, only every so many genes."""
        if not len(rows):
            return sp.csr_matrix((0, self.at_hand.shape[1]), dtype=np.float32)
        backend, block = self.at_hand.backend, self.at_hand.take(rows)
        step = -(-block_bytes(block) // LARGEST_LOOK_BYTES)
        block = backend.take(block, columns=np.arange(0, block.shape[1], step)) if step > 1 else block
        some = sp.csr_matrix(backend.to_host(block), copy=True)
        some.eliminate_zeros()
        return sp.csr_matrix((some.data, some.indices * max(step, 1), some.indptr), (len(rows), self.at_hand.shape[1]))


def survey(matrix: Matrix, batches: Indices) -> Survey:
    """A matrix that is not in memory leaves a sample of each batch behind."""
    if matrix.source.in_memory:
        return Survey(matrix.row_summary(), batches, matrix, np.arange(len(batches)))
    sizes, backend = np.bincount(batches), matrix.backend
    wanted = max(SAMPLED_CELLS // len(sizes), FEWEST_OF_A_BATCH)
    tickets = np.random.default_rng(0).random(len(batches), np.float32) * sizes[batches] < wanted
    blocks = matrix.map_blocks(lambda span: partial(_survey_block, batches[span], tickets[span]), "Checking cells")
    summaries, cells, samples = zip(
        *((one, span.start + rows, some) for span, (one, rows, some) in blocks), strict=True
    )
    taken = [backend.asarray(sample) for sample in samples if sample is not None]
    at_hand = open_matrix(stack(backend, taken), backend) if taken else matrix
    return Survey(
        RowSummary(*map(np.concatenate, zip(*summaries, strict=True))), batches, at_hand, np.concatenate(cells)
    )


def weights(summary: RowSummary) -> NDArray[np.float64]:
    """How much each cell has to tell. Empty droplets have next to nothing."""
    return np.abs(summary.total) + summary.maximum


def _waits(summary: RowSummary) -> NDArray[np.float64]:
    """The cells with the shortest are a sample, in which only those far below the usual weight are rare.

    Plain counts need no closer look, and wait for ever.
    """
    wanted = (summary.fractional | summary.negative) & np.isfinite(summary.total)
    weight = np.where(wanted, weights(summary), 0) + 1e-9
    waits = np.random.default_rng(0).exponential(size=len(weight)) / weight.clip(
        max=weight @ weight / (4 * weight.sum() or 1)
    )
    return np.where(wanted, waits, np.inf)


def _survey_block(batches: Indices, tickets: Any, backend: Backend, block: Block) -> tuple[RowSummary, Indices, Any]:
    """A batch gives a cell for each of its tickets."""
    waits = _waits(summary := backend.row_summary(block))
    rows = np.flatnonzero(np.isfinite(waits))
    rows = rows[np.lexsort((waits[rows], batches[rows]))]
    places = np.arange(len(rows)) - np.searchsorted(batches[rows], batches[rows])
    rows = rows[places < np.bincount(batches, tickets)[batches[rows]]]
    return summary, rows, backend.take(block, rows) if len(rows) else None
