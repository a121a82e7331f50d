"""Canek's options. A flavor is a preset of them."""

from dataclasses import dataclass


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
    cluster_dims: int = 10
    cluster_neighbors: int = 30
    shared_neighbors: bool = True
    resolution: float = 1.0
    fewest_pairs: float = 0.08
    """A cluster with no more than this many pairs, per cell and neighbour, joins another."""
    sharpness: float = 1.0
    pools: int | None = None
    """None makes each pair its own pool."""
    rounds: int = 1
    calibrate: bool = False
    """Shrink vectors by their standard errors, and distrust outlying clusters."""
    order_by_pairs: bool = True
    """If not, by the likeness of covariances."""
    rerank_growth: float = 1.0
    """Waiting batches are ranked again once the reference has grown by this factor."""


FLAVORS = {
    "calibrated": Settings(
        genes_from_counts=False,
        pca_per_merge=False,
        sketch=True,
        neighbor_share=0.075,
        cluster_dims=25,
        cluster_neighbors=6,
        shared_neighbors=False,
        resolution=1.6,
        sharpness=5.0,
        pools=6,
        rounds=4,
        calibrate=True,
        order_by_pairs=False,
        rerank_growth=1.1,
    ),
    "paper": Settings(),
}
