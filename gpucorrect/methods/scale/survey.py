"""The first pass over a matrix: a summary of every cell, and the values of a few cells from each batch."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Block, Indices, RowSummary
from gpucorrect.matrix import Matrix

SAMPLED_CELLS = 400
FEWEST_OF_A_BATCH = 16


class Survey(NamedTuple):
    summary: RowSummary
    batches: Indices
    """Each cell's batch."""
    sample: sp.csr_matrix
    """Some cells x genes, on the host. Cells of plain counts need no closer look, and are never among them."""
    sample_batches: Indices


def survey(matrix: Matrix, batches: Indices) -> Survey:
    sizes = np.bincount(batches)
    wanted = max(SAMPLED_CELLS // len(sizes), FEWEST_OF_A_BATCH)
    tickets = np.random.default_rng(0).random(len(batches), np.float32) * sizes[batches] < wanted
    blocks = matrix.map_blocks(lambda span: partial(_survey_block, batches[span], tickets[span]), "Checking cells")
    summaries, samples, sample_batches = zip(*(part for _, part in blocks), strict=True)
    summary = RowSummary(*map(np.concatenate, zip(*summaries, strict=True)))
    taken = [sample for sample in samples if sample is not None]
    sample = sp.vstack(taken, format="csr") if taken else sp.csr_matrix((0, matrix.shape[1]), dtype=np.float32)
    sample.eliminate_zeros()
    return Survey(summary, batches, sample, np.concatenate(sample_batches))


def _survey_block(batches: Indices, tickets: Any, backend: Backend, block: Block) -> tuple[RowSummary, Any, Indices]:
    """A batch gives a cell for each of its tickets. Chances follow the totals, so empty droplets are passed over."""
    summary = backend.row_summary(block)
    rows = np.flatnonzero((summary.fractional | summary.negative) & np.isfinite(summary.total))
    waits = (
        np.random.default_rng(0).exponential(size=len(rows)) / (np.abs(summary.total) + summary.maximum + 1e-9)[rows]
    )
    rows = rows[np.lexsort((waits, batches[rows]))]
    places = np.arange(len(rows)) - np.searchsorted(batches[rows], batches[rows])
    rows = rows[places < np.bincount(batches, tickets)[batches[rows]]]
    return summary, sp.csr_matrix(backend.to_host(backend.take(block, rows))) if len(rows) else None, batches[rows]
