"""Canek's options. A flavor is a preset of them."""

from dataclasses import dataclass, replace

FINE_UP_TO_BATCHES = 24


@dataclass(frozen=True)
class Settings:
    """The defaults are the published method."""

    n_pcs: int = 50
    n_neighbors: int = 30
    fuzzy: bool = True
    filter_pairs: bool = False
    hierarchical: bool = True
    seed: int = 0

    genes_from_counts: bool = True
    """Rank variable genes on stored counts, not on normalised ones."""
    pca_per_merge: bool = True
    sketch: bool = False
    """Pair samples of the query and the reference, not all their cells."""
    neighbor_share: float = 1.0
    """The largest share of a batch that one cell's neighbours may be."""
    later_neighbors: float = 1.0
    """The share of those neighbours that rounds after the first use: the batches are near by then."""
    cluster_dims: int = 10
    cluster_neighbors: int = 30
    shared_neighbors: bool = True
    resolution: float = 1.0
    fewest_pairs: float = 0.08
    """A cluster with no more than this many pairs, per cell and neighbour, joins another."""
    sharpness: float = 1.0
    pools: int | None = None
    """None makes each pair its own pool."""
    calibrate: bool = False
    """Pair in rounds, shrink vectors by their standard errors, and distrust outlying clusters."""
    rounds: int = 1
    order_by_pairs: bool = True
    """If not, by the likeness of covariances."""
    rerank_growth: float = 1.05
    """Waiting batches are ranked again once the reference has grown by this factor."""
    wave_growth: float = 0.0
    """How many batches may be merged at once, for each that is merged already."""

    def for_batches(self, n_batches: int) -> "Settings":
        """Every cluster stores a vector over all genes, so with many batches they get coarser."""
        return replace(self, resolution=max(self.resolution * min(FINE_UP_TO_BATCHES / n_batches, 1), 1))


FLAVORS = {
    "calibrated": Settings(
        genes_from_counts=False,
        pca_per_merge=False,
        sketch=True,
        neighbor_share=0.14,
        later_neighbors=0.6,
        cluster_dims=25,
        cluster_neighbors=4,
        shared_neighbors=False,
        resolution=4.0,
        sharpness=3.5,
        pools=6,
        rounds=4,
        calibrate=True,
        order_by_pairs=False,
        rerank_growth=1.1,
        wave_growth=0.5,
    ),
    "paper": Settings(),
}
