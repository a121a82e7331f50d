"""The default estimator's tuning values. `bench/ablate.py` measures each, and docs/model.md gives the results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Lengths are in radii: the root mean square distance of a cell from its cluster's centre."""

    # Clusters
    clustered_cells: int = 3000
    """Of each batch, at most. More can resolve a rarer state."""
    rare_share: float = 0.1
    """Further cells from rare populations, which then get clusters and vectors of their own."""
    graph_dims: int = 25
    """Leading dimensions in which clusters are found. The others hold mostly noise."""
    graph_neighbors: int = 5
    """Fewer let a smaller population be a cluster."""
    resolution: float = 3.0
    """Louvain's. Finer clusters mix better, and move noise too."""
    cells_per_resolution: int = 25
    """A batch too small to fill its clusters gets a lower resolution, down to 1."""
    sharpness: float = 2.0
    """The power of the fuzzy weights. A lower one blurs the vectors of unlike clusters together."""

    # Pairs
    links: int = 1500
    """From a batch to a partner, in all. With more, batches that share a type which few have are paired too."""
    softness: float = 0.17
    """How much further, squared, than the nearest a cluster may be and still pair. Softer mixes more states away."""
    full_vote: int = 25
    """A cluster of fewer cells counts for less."""
    second_start: float = 0.8
    """The weight of the fit that starts from equal means, against the one that starts from the places as they are."""
    local_steps: int = 2
    """Rounds of pairing in which each population follows its own pairs."""
    population: float = 1.5
    """The squared distance within which clusters share one vote for the batch-wide shift."""
    bandwidth: float = 0.26
    """The squared distance over which clusters pool their pairs."""
    prior: float = 0.1
    """Votes for the batch-wide shift. A cluster with fewer pairs than this around it follows its batch."""

    # Trust
    stretch: float = 0.3
    """How far two populations may move against each other, as a share of their distance, under no batch effect."""
    stretch_per_shift: float = 0.45
    """A strong batch effect differs more between types."""
    most_stretch: float = 0.8
    """Near 1, a population can reach its neighbour."""
    quorum: float = 0.6
    """A cluster is trusted in full if this share of the pairs around it are, so that it moves with its population."""
    free_shift: float = 0.6
    """A shift this long is taken for a batch effect even if the batches show nothing in common."""
    shift_if_small: float = 3.0
    """Added to that, over the square root of the smaller batch's cells."""
    shift_per_layout: float = 3.0
    """How much longer the shift may be for the layout that the batches share."""
    doubt: float = 0.3
    """The weight of a refused link, which holds two batches as they are, against 1 for an accepted one."""

    # Settling
    regions: int = 150
    """Shared by all batches. More keep more types apart."""
    cells_per_region: int = 45
    """Small data gets fewer regions."""
    settling_steps: int = 4
    """More mix better, and wear down states that no region resolves."""
    settling_rate: float = 1.3
    """Above 1, since cells that change regions hide part of what is left."""
    guard_reach: float = 2.0
    """The squared distance within which a batch's clusters may not settle towards each other. 0 lifts the guard."""

    evidence: float = 2.5
    """Standard errors by which cells must favour their own batch as neighbours before anything moves."""
    axes_neighbors: int = 10
    """Neighbours whose shared variation orders the axes. 0 keeps the PCA's."""
