"""What the merges have found so far."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.backends.host import csr
from gpucorrect.backends.protocol import Backend, Dense, Indices
from gpucorrect.methods.canek.denoising import Judgement
from gpucorrect.methods.canek.genes import Step
from gpucorrect.methods.canek.merge import Merge
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.shape import Floats


@dataclass(frozen=True)
class Entry:
    """Batches that were merged at once. Clusters are numbered through all entries."""

    # For each batch
    batches: Indices
    n_clusters: Indices
    paired_share: Floats
    overlap: Indices
    # For each cell
    rows: Indices
    labels: Indices
    weights: sp.csr_matrix
    """Over the entry's own clusters."""
    # For each cluster
    shifts: Dense
    pairs: Indices
    trust: Floats
    # For each edge of a tree
    edges: Indices


class Ledger:
    def __init__(self, backend: Backend, n_cells: int) -> None:
        self.backend, self.n_cells, self.n_clusters = backend, n_cells, 0
        self.evidence = 0.0
        """The most that has been found of a batch effect, in any merge or in the small batches together."""
        self.entries: list[Entry] = []
        self.steps: list[Step] = []
        """The merges whose gene vectors are still to be computed."""

    def add(self, batches: list[int], rows: Indices, reference: Indices, merge: Merge, kept: NDArray[np.bool_]) -> None:
        """Record the `kept` ones of a merge's `batches`, whose cells are `rows`."""
        pairing, found, clusters = merge.pairing, merge.calibration, merge.pairing.clusters
        kept_cells, kept_clusters = kept[merge.batches.batch], kept[clusters.runs.batch]
        number = kept_clusters.cumsum(dtype=np.int32) - 1
        runs, shifts = Runs(clusters.runs.sizes[kept]), self.backend.take(merge.shifts, np.flatnonzero(kept_clusters))

        pools, cells = merge.seen.pools.only(kept_clusters).compacted(np.append(rows[pairing.sample], reference))
        judgement = None if found is None else Judgement.of(found, kept, runs)
        self.evidence = max(self.evidence, 0 if judgement is None else judgement.evidence.max())
        self.steps.append(
            Step(pools, cells, np.isin(cells, reference, assume_unique=True), self.n_clusters, shifts, judgement)
        )

        weights = self.backend.to_host(pairing.weights)
        weights = weights if kept.all() else weights[kept_cells]
        n_pairs = np.bincount(merge.seen.pairs[:, 0], minlength=len(pairing.sample))
        self.entries.append(
            Entry(
                np.array(batches)[kept],
                runs.sizes,
                (np.bincount(pairing.sampled.batch, n_pairs > 0) / pairing.sampled.sizes)[kept],
                merge.overlap[kept],
                rows[kept_cells],
                self.n_clusters + number[clusters.labels[kept_cells]],
                csr(weights.data, number[weights.indices], weights.indptr, (weights.shape[0], len(shifts))),
                shifts,
                np.bincount(pairing.labels, n_pairs).astype(np.int64)[kept_clusters],
                np.ones(len(shifts)) if found is None else found.trust[clusters.runs.present][kept_clusters],
                self.n_clusters + number[clusters.edges[kept_clusters[clusters.edges[:, 0]]]],
            )
        )
        self.n_clusters += len(shifts)

    def joined(self, field: str) -> NDArray[Any]:
        """A host field of `Entry`, through all entries."""
        return np.concatenate([getattr(entry, field) for entry in self.entries])

    def shifts(self) -> Dense:
        return self.backend.stack([entry.shifts for entry in self.entries])

    def weights(self) -> sp.csr_matrix:
        """Cells x clusters, on the host. The rows of cells that have not moved are empty."""
        if not self.entries:
            return sp.csr_matrix((self.n_cells, 0), dtype=np.float32)
        blocks, moved = [entry.weights for entry in self.entries], self.joined("rows")
        values = np.concatenate([block.data for block in blocks])
        columns = Runs.of([entry.pairs for entry in self.entries]).joined([block.indices for block in blocks])
        starts = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks), [0]]).cumsum()
        place = np.full(self.n_cells, len(moved))
        place[moved] = np.arange(len(moved))
        weights = sp.csr_matrix((values, columns, starts), (len(moved) + 1, self.n_clusters))[place]
        weights.eliminate_zeros()
        weights.sort_indices()
        return weights
