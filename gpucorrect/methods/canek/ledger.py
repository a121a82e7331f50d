"""What the merges have found so far."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.genes import Step
from gpucorrect.methods.canek.merge import Merge
from gpucorrect.methods.canek.overlap import Overlap
from gpucorrect.methods.canek.shape import Floats


@dataclass(frozen=True)
class Entry:
    batch: int
    rows: Indices
    labels: Indices
    """The rows' clusters, counted from the batch's first."""
    weights: sp.csr_matrix
    shifts: Dense
    edges: Indices
    pairs: Indices
    """How many each cluster has."""
    paired_share: float
    trust: Floats
    overlap: Overlap


class Ledger:
    def __init__(self, n_cells: int) -> None:
        self.n_cells, self.n_clusters = n_cells, 0
        self.entries: list[Entry] = []
        self.steps: list[Step] = []
        """The merges whose gene vectors are still to be computed."""

    def add(self, backend: Backend, batch: int, rows: Indices, reference_rows: Indices, merge: Merge) -> None:
        labels, paired, n_clusters = merge.clusters.labels, merge.sample[merge.pairs[:, 0]], len(merge.shifts)
        pools = merge.pools.of_cells(np.concatenate([rows[merge.sample], reference_rows]), self.n_cells)
        place = slice(self.n_clusters, self.n_clusters + n_clusters)
        self.steps.append(Step(pools, place, merge.shifts, merge.calibration))
        self.entries.append(
            Entry(
                batch,
                rows,
                labels,
                backend.to_host(merge.weights),
                merge.shifts,
                merge.clusters.edges,
                np.bincount(labels[paired], minlength=n_clusters),
                np.count_nonzero(np.bincount(paired)) / len(merge.sample),
                np.ones(n_clusters) if merge.calibration is None else merge.calibration.trust,
                merge.overlap,
            )
        )
        self.n_clusters += n_clusters

    def weights(self) -> sp.csr_matrix:
        """Cells x clusters, on the host. The rows of cells that have not moved are empty."""
        if not self.entries:
            return sp.csr_matrix((self.n_cells, 0), dtype=np.float32)
        blocks = [entry.weights for entry in self.entries]
        first_clusters = np.cumsum([0] + [block.shape[1] for block in blocks[:-1]], dtype=np.int32)
        values = np.concatenate([block.data for block in blocks])
        columns = np.concatenate([block.indices + first for block, first in zip(blocks, first_clusters, strict=True)])
        starts = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks), [0]]).cumsum()
        moved = np.concatenate([entry.rows for entry in self.entries])
        place = np.full(self.n_cells, len(moved))
        place[moved] = np.arange(len(moved))
        weights = sp.csr_matrix((values, columns, starts), (len(moved) + 1, self.n_clusters))[place]
        weights.eliminate_zeros()
        weights.sort_indices()
        return weights
