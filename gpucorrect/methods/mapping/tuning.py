"""Mapping's tuning values. docs/mapping.md says what each step does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The sketch
    sketch_cells: int = 20_000
    fewest_per_label: int = 100
    """Rare labels are topped up to this many cells."""
    most_groups: int = 500
    cells_per_group: int = 10

    # Regressions on genes
    most_genes: int = 3000
    """Bounds their time, which grows with its square."""
    embedding_ridge: float = 0.25
    """Times the genes per cell, in units of each gene's variance. More blurs the embedding's last dimensions."""
    label_ridge: float = 2.0
    """Times the root of the genes per cell, in units of the mean variance. Less lets single genes decide."""

    # Labels
    cells_per_component: int = 150
    """A label of n cells has the root of n over this many components, so that it may span several populations."""
    most_variates: int = 64
    fitted_cells: int = 1000
    """Of each query batch, to find its shift and its proportions."""
    rounds: int = 8
    proportion_prior: float = 20.0
    """Cells in the atlas's proportions that are added to each batch's own."""
    batch_shift: float = 0.25
    """The prior variance of a batch's shift along a variate, over that of its shift along unrelated directions."""
    border_ridge: float = 1.0
    """The logistic regression's penalty, on variates of unit variance within components."""
    own_proportions: float = 0.7
    """How far a batch's proportions move the borders. They come from its own cells, so 1 would count those twice."""
    softness: float = 0.3
    """The power of a cell's chances by which it shares in its components' shifts."""
    stray: float = 3.0
    """Times its component's reach: the squared distance at which a single cell is as likely to be new as known."""

    # Novelty
    variation_dims: int = 10
    """Directions in which the cells of a label vary most. A cluster that departs along them is not new."""
    full_vote: int = 25
    """A cluster of fewer cells has less say in its batch's shift."""
    usual_departure: float = 0.005
    """How far a known type may lie from the atlas with no batch effect: squared, over a cell's scatter."""
    shared_departure: float = 0.7
    """The share that is forgiven of what even a label's best cluster shows. At 1, a label's only cluster is known."""
    steepness: float = 4.0
    """The odds of a new type grow as this power of the departure."""
    distrust: float = 3.0
    """And they are 1 plus this times as high for a cluster that Canek found no trusted pair for."""

    # Spread and picture
    regions: int = 30
    spread_prior: float = 10.0
    """Cells for leaving the spread as it is."""
    picture_neighbors: int = 10


TUNING = Tuning()
