"""A figure of the populations that a correction has merged."""

import numpy as np
from matplotlib.figure import Figure

from gpucorrect.metrics.losses import Loss
from gpucorrect.metrics.table import Comparison
from gpucorrect.pl.layout import flatten
from gpucorrect.pl.style import ALERT, CALM, PLAIN, draw_cells, short

PANEL_INCHES = 2.4
MOST_CELLS = 1000
"""Of each side."""


def draw_loss(figure: Figure, comparison: Comparison, loss: Loss) -> None:
    """Only the two populations, in the batch where most was lost, so that other batches cannot hide them."""
    backend, sides = (
        comparison.backend,
        [side[0][:MOST_CELLS] for side in (loss.population.cells, loss.population.others)],
    )
    order = np.random.default_rng(comparison.seed).permutation(sum(map(len, sides)))
    cells, colors = np.concatenate(sides)[order], np.repeat([ALERT, CALM], list(map(len, sides)))[order]
    with backend.active():
        samples = [backend.take(points, cells) for points in (loss.baseline.points, comparison.points(loss.embedding))]
        pictures = flatten(backend, samples, "neighbors", comparison.seed)
    figure.set_size_inches(2 * PANEL_INCHES, PANEL_INCHES + 0.2)
    for axes, places, title in zip(figure.subplots(1, 2), pictures, ("Before", "After"), strict=True):
        draw_cells(axes, places, c=colors)
        axes.set_title(f"{title}, in {short(loss.batches[0], 18)}", fontsize=10, **PLAIN)
