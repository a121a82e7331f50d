"""Figures of cells: before and after, and the size of their corrections."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gpucorrect.api.options import check_choice, check_count
from gpucorrect.backends.protocol import Indices
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.neighborhoods import members_of, sample_cells
from gpucorrect.metrics.stored import Labels
from gpucorrect.metrics.table import Comparison
from gpucorrect.pl.layout import Layout, flatten
from gpucorrect.pl.style import CALM, FAINT, MOST_IN_LEGEND, PLAIN, draw_cells, draw_legend, palette, short

N_DRAWN, MOST_DRAWN = 20_000, 200_000
FEWEST_PER_GROUP = 30
MOST_BATCHES_NAMED = 30
PANEL_INCHES = 3.3


class Pictures:
    """Lays out one sample of cells, in random order so that no batch is drawn over the others."""

    def __init__(self, comparison: Comparison, layout: Layout = "neighbors", n_cells: int = N_DRAWN) -> None:
        check_choice("layout", layout, ("neighbors", "pca"))
        check_count("n_cells", n_cells, MOST_DRAWN)
        self.comparison, self.layout = comparison, layout
        batches, labels, rng = comparison.batches, comparison.labels, np.random.default_rng(comparison.seed)
        self.order = preferred = rng.permutation(len(batches.codes))
        colored = batches
        if len(batches.names) > MOST_IN_LEGEND and len(self.order) > n_cells:
            # Spread over all batches, the sample would hold too few cells of each to show any batch effect.
            colored = _some_of(batches, np.sort(rng.permutation(len(batches.names))[:MOST_IN_LEGEND]))
            preferred = self.order[np.argsort(colored.codes[self.order] < 0, kind="stable")]
        self.colorings = [colored] + ([] if labels is None else [labels])
        drawn = np.zeros(len(self.order), bool)
        for groups in [batches, *self.colorings[1:]]:
            fewest = min(FEWEST_PER_GROUP, -(-n_cells // len(groups.names)))
            drawn[sample_cells(preferred, n_cells, groups.codes, fewest)] = True
        self.cells = self.order[drawn[self.order]]
        self._places: dict[str | None, Scores] = {}

    def places(self, *names: str | None) -> list[Scores]:
        """Of the sampled cells in each embedding; None is the uncorrected one."""
        backend, new = self.comparison.backend, [name for name in names if name not in self._places]
        with backend.active():
            samples = [backend.take(self.comparison.points(name), self.cells) for name in new]
            self._places.update(zip(new, flatten(backend, samples, self.layout, self.comparison.seed), strict=True))
        return [self._places[name] for name in names]


def _some_of(batches: Labels, chosen: Indices) -> Labels:
    codes = np.full(len(batches.names), -1)
    codes[chosen] = np.arange(len(chosen))
    names = [batches.names[code] for code in chosen]
    return Labels(batches.title, codes[batches.codes], names, f"the other {len(codes) - len(chosen):,}")


def draw_before_after(figure: Figure, pictures: Pictures, names: list[str], colorings: Sequence[Labels] = ()) -> None:
    """A column for each embedding, and a row for each colouring: by default the batches and the labels."""
    titles, colorings = ["Before", *(f"After: {short(name)}" for name in names)], colorings or pictures.colorings
    columns, n_rows = pictures.places(None, *names), len(colorings)
    figure.set_size_inches(PANEL_INCHES * len(columns) + 1.8, PANEL_INCHES * n_rows + 0.3)
    grid = figure.subplots(n_rows, len(columns), squeeze=False)
    for row, coloring in zip(grid, colorings, strict=True):
        codes = coloring.codes[pictures.cells]
        order = np.argsort(codes >= 0, kind="stable")  # cells without a label go underneath
        for axes, places in zip(row, columns, strict=True):
            draw_cells(axes, places[order], c=palette(len(coloring.names))[codes[order]])
        row[0].set_ylabel(f"by {short(coloring.title)}", fontsize=11, **PLAIN)
        draw_legend(row[-1], coloring)
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=11, **PLAIN)


def draw_correction_size(figure: Figure, pictures: Pictures, name: str, sizes: Scores, space: str) -> None:
    batches, (places,) = pictures.comparison.batches, pictures.places(name)
    figure.set_size_inches(2 * PANEL_INCHES + 3, PANEL_INCHES + (0.4 if len(batches.names) <= 20 else 1.2))
    left, right = figure.subplots(1, 2)
    dots = draw_cells(left, places, c=sizes, cmap="viridis", vmin=0, vmax=np.quantile(sizes, 0.995) or sizes.max() or 1)
    figure.colorbar(dots, ax=left, aspect=30, pad=0.02).ax.tick_params(labelsize=8)
    left.set_title("Size of each cell's correction", fontsize=11)

    low, middle, high = _ranges(sizes, batches.codes[pictures.cells])
    named, order = len(middle) <= MOST_BATCHES_NAMED, np.argsort(middle, kind="stable")
    heights = np.arange(len(order))
    right.hlines(heights, low[order], high[order], color=FAINT, linewidth=4 if named else 1.5)
    right.scatter(middle[order], heights, color=CALM, s=24 if named else 4, zorder=2, clip_on=False)
    right.set_yticks(heights if named else [], [short(batches.names[code]) for code in order if named], **PLAIN)
    right.set_ylabel("" if named else f"{len(order):,} batches, by their median", fontsize=9)
    right.set_xlabel(f"Length in {space}", fontsize=9)
    right.set_title("By batch: median, and 5% to 95%", fontsize=11)
    right.set(xlim=(0, None), ylim=(-0.7, len(order) - 0.3))
    right.tick_params(labelsize=8)
    right.spines[["top", "right"]].set_visible(False)


def _ranges(sizes: Scores, batches: Indices) -> Scores:
    return np.array([np.quantile(sizes[members], [0.05, 0.5, 0.95]) for members in members_of(batches)]).T
