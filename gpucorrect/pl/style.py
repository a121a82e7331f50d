"""Colours, and users' names as plain text."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_rgb
from matplotlib.lines import Line2D

from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.stored import Labels

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For every text that holds a user's name."""
INK, FAINT, CALM, ALERT = "#333333", "#d0d0d0", "#2f6fb0", "#c8480a"
LONGEST_NAME = 28
MOST_IN_LEGEND = 20
GOLDEN_RATIO = (5**0.5 - 1) / 2


def short(name: str, longest: int = LONGEST_NAME) -> str:
    """On one line. The middle is cut, as names of samples often differ only at one end."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[-(longest // 2 - 1) :]}"


def palette(n: int) -> Scores:
    """`n` colours, and a last one for cells without a label."""
    if n <= 20:
        order = np.r_[0:14:2, 16, 18, 14, 1:14:2, 17, 19]  # strong shades first; its light grey is too like FAINT
        colors = np.vstack([colormaps["tab20"](order)[:, :3], to_rgb("navy")])[:n]
    else:
        steps = np.arange(n)
        colors = hsv_to_rgb(np.c_[steps * GOLDEN_RATIO % 1, 0.85 - 0.2 * (steps % 3), 0.9 - 0.25 * (steps % 2)])
    return np.vstack([colors, to_rgb(FAINT)])


def draw_legend(axes: Axes, labels: Labels) -> None:
    """To the right of `axes`. Of very many labels, the largest are named."""
    colors, sizes = palette(len(labels.names)), np.bincount(labels.codes + 1)
    shown = np.sort(np.argsort(-sizes[1:], kind="stable")[:MOST_IN_LEGEND])
    entries: list[tuple[str, Any]] = [(short(labels.names[code]), colors[code]) for code in shown]
    if more := len(labels.names) - len(shown):
        entries.append((f"and {more:,} more", "none"))
    if sizes[0]:
        entries.append((labels.rest, FAINT))
    legend = axes.legend(
        [Line2D([], [], marker="o", linestyle="", color=color, markersize=5) for _, color in entries],
        ["name"] * len(entries),  # set below, as a legend drops names that start with an underscore
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize=9 if len(entries) <= 14 else 7.5,
        labelspacing=0.3,
        handletextpad=0.1,
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **PLAIN)


def draw_cells(axes: Axes, places: Scores, **colors: Any) -> Any:
    bare(axes)
    size = np.clip(12_000 / len(places), 1.2, 24)
    return axes.scatter(places[:, 0], places[:, 1], s=size, linewidths=0, rasterized=True, **colors)


def bare(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color(FAINT)
