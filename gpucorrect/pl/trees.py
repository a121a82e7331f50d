"""Figures of Canek's merges: each batch's clusters on their tree."""

import igraph
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpucorrect.metrics.local import Scores
from gpucorrect.pl.style import ALERT, CALM, INK, PLAIN, bare, short

MOST_PANELS = 12
PANELS_PER_ROW = 3
PANEL_INCHES = 3.3
TRUST_COLORS = LinearSegmentedColormap.from_list("trust", ["#ffb380", "#f2f2f2", "#b9d7f2"])


def draw_merges(figure: Figure, merges: pd.DataFrame, clusters: pd.DataFrame, n_merges: int) -> None:
    """A panel for each row of `merges`, whose index counts all `n_merges`."""
    n_columns, n_rows = min(len(merges), PANELS_PER_ROW), -(-len(merges) // PANELS_PER_ROW)
    figure.set_size_inches(PANEL_INCHES * max(n_columns, 2), (PANEL_INCHES + (n_columns == 1)) * n_rows + 0.7)
    for panel, (number, merge) in enumerate(zip(merges.index, merges.to_dict("records"), strict=True), start=1):
        axes = figure.add_subplot(n_rows, n_columns, panel)
        _draw_tree(axes, clusters[clusters["merge"] == number])
        facts = f"{merge['cells']:,} cells, {merge['paired_share']:.0%} paired, {merge['verdict'].upper()}".rstrip(", ")
        color = ALERT if merge["ambiguous"] else INK
        axes.set_title(f"{number + 1}. {short(merge['name'])}\n{facts}", fontsize=9, color=color, **PLAIN)
        if merge["ambiguous"]:
            axes.spines[:].set(color=ALERT, linewidth=1.5)
    if len(merges) < n_merges:
        figure.suptitle(f"{len(merges):,} of {n_merges:,} merges", fontsize=11)
    marks = [
        Line2D([], [], linestyle="", marker=shape, markersize=9, color=TRUST_COLORS(trust), markeredgecolor=edge)
        for shape, trust, edge in (("o", 1.0, CALM), ("s", 0.0, ALERT))
    ]
    names = ["trusted cluster", "distrusted cluster", "number: its pairs; area: its cells"]
    figure.legend(
        [*marks, Line2D([], [], linestyle="")],
        names,
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=9,
        handletextpad=0.1,
    )


def _draw_tree(axes: Axes, clusters: pd.DataFrame) -> None:
    bare(axes)
    if clusters.empty:
        return
    parents = clusters.index.get_indexer(pd.Index(clusters["parent"]))
    edges = np.column_stack([np.flatnonzero(parents >= 0), parents[parents >= 0]])
    places = _spread(len(clusters), edges)
    axes.add_collection(LineCollection(list(places[edges]), colors="#999999", linewidths=1, zorder=1))
    crowding = min(12 / len(clusters), 1)
    areas = (220 + 480 * (clusters["cells"] / clusters["cells"].max()).to_numpy()) * crowding
    distrusted, fill = clusters["distrusted"].to_numpy(), TRUST_COLORS(clusters["trust"].to_numpy(float))
    for chosen, shape, edge in ((~distrusted, "o", CALM), (distrusted, "s", ALERT)):
        x, y = places[chosen].T
        axes.scatter(x, y, s=areas[chosen], c=fill[chosen], marker=shape, edgecolors=edge, zorder=2)
    font = {"fontsize": max(7.5 * crowding**0.5, 4.5), "ha": "center", "in_layout": False, **PLAIN}
    for (x, y), area, cluster in zip(places, areas, clusters.to_dict("records"), strict=True):
        axes.text(x, y, _rounded(cluster["pairs"]), va="center_baseline", color=INK, **font)
        if cluster["label"] and cluster["distrusted"]:
            name, below = short(cluster["label"], 16), (0, -(area**0.5) / 2 - 2)
            axes.annotate(name, (x, y), below, textcoords="offset points", va="top", color=ALERT, **font)
    axes.set(xlim=(-1.3, 1.3), ylim=(-1.35, 1.25))


def _spread(n: int, edges: np.ndarray) -> Scores:
    """Places from -1 to 1. Edges get about equal lengths, as the true centres would overlap in two dimensions."""
    tree = igraph.Graph(n, edges.tolist())
    start = tree.layout_reingold_tilford_circular()
    places = np.array(tree.layout_kamada_kawai(seed=start.coords).coords)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    reach = np.abs(places).max(axis=0)
    return places / np.maximum(reach, max(reach.max() / 2, 1))


def _rounded(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1000:.{1 if count < 9950 else 0}f}k"
