"""Each batch's clusters on their spanning tree, and the cells' fuzzy weights along it."""

from typing import NamedTuple

from gpucorrect.backends.protocol import Backend, Dense, Indices, Labels, Sparse
from gpucorrect.methods.common.segments import Segments


class Trees(NamedTuple):
    centers: Dense
    """Clusters x dimensions."""
    edges: Indices
    """Pairs of clusters."""

    def memberships(
        self, backend: Backend, points: Dense, labels: Labels, n_fuzzy: int, sharpness: float | None
    ) -> Sparse:
        """Points x clusters. Past the first `n_fuzzy`, or with no `sharpness`, a point has only its own cluster."""
        n_fuzzy = 0 if sharpness is None else n_fuzzy
        parts = (slice(0, n_fuzzy), self.edges), (slice(n_fuzzy, None), self.edges[:0])
        return backend.stack(
            [
                backend.fuzzy_weights(points[span], labels[span], self.centers, edges, sharpness or 1)
                for span, edges in parts
                if len(points[span])
            ]
        )


def grow_trees(backend: Backend, centers: Dense, batches: Segments) -> Trees:
    return Trees(centers, backend.spanning_trees(centers, batches.offsets))
