"""The public plots. Each returns its figure, which pyplot manages: show it, save it, or close it."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
from anndata import AnnData
from matplotlib.figure import Figure

from gpucorrect.api.batches import Keys
from gpucorrect.api.options import check_count, listed
from gpucorrect.errors import InputError
from gpucorrect.metrics.corrections import correction_sizes, merge_tables, most_doubtful
from gpucorrect.metrics.design import key_list
from gpucorrect.metrics.stored import Stored, read_partial_labels, result_keys
from gpucorrect.metrics.table import Comparison
from gpucorrect.pl.cells import N_DRAWN, Pictures, draw_before_after, draw_correction_size
from gpucorrect.pl.layout import Layout
from gpucorrect.pl.trees import MOST_PANELS, draw_merges

MOST_PANELS_ASKED = 120


def before_after(
    adata: AnnData,
    embeddings: str | Sequence[str] | None = None,
    *,
    batch_key: Keys | None = None,
    label_key: str | None = None,
    design: Keys | None = None,
    before: str | None = None,
    layout: Layout = "neighbors",
    n_cells: int = N_DRAWN,
    device: str = "auto",
    rng: Any = 0,
) -> Figure:
    """Draw the cells before and after correction, coloured by batch and by label.

    Parameters
    ----------
    adata, embeddings, batch_key, label_key, before, device, rng
        As in :func:`gpucorrect.metrics.compare`.
    design
        More columns of `obs`, such as a condition. Each gets a row of panels.
    layout
        "neighbors" lays out each embedding's neighbour graph as UMAP does; "pca" shows its two main axes. An
        embedding of two dimensions is drawn as it is.
    n_cells
        This many random cells are drawn, and some more from small batches and rare labels.
    """
    comparison = Comparison(
        adata, embeddings, batch_key=batch_key, label_key=label_key, before=before, device=device, rng=rng
    )
    if not comparison.names:
        raise InputError(f"There is no corrected embedding to draw. The entries of obsm are: {listed(adata.obsm)}.")
    more = [read_partial_labels(adata, key, "design") for key in key_list(design)]
    pictures = Pictures(comparison, layout, n_cells)
    return _drawn(draw_before_after, pictures, comparison.names, [*pictures.colorings, *more])


def correction_size(
    adata: AnnData,
    key: str | None = None,
    *,
    batch_key: Keys | None = None,
    layout: Layout = "neighbors",
    n_cells: int = N_DRAWN,
    device: str = "auto",
    rng: Any = 0,
) -> Figure:
    """Draw how far each cell was moved: on the corrected embedding, and by batch.

    Canek's moves are measured in its embedding, and scAEQN's in log expression.

    Parameters
    ----------
    key
        The `key_added` of the correction; by default the first that `adata` holds.
    adata, batch_key, layout, n_cells, device, rng
        As in :func:`before_after`.
    """
    if (key := Stored(adata, key).key) is None:
        raise InputError("The data holds no correction. Run gpucorrect.canek or gpucorrect.scaeqn first.")
    comparison = Comparison(adata, f"X_{key}", batch_key=batch_key, device=device, rng=rng)
    pictures = Pictures(comparison, layout, n_cells)
    if (sizes := correction_sizes(comparison.stored, pictures.cells)) is None:
        raise InputError(f"The correction {key!r} left only an embedding, so its size for each cell is unknown.")
    return _drawn(draw_correction_size, pictures, f"X_{key}", *sizes)


def merges(
    adata: AnnData,
    key: str | None = None,
    *,
    batches: str | Sequence[str] | None = None,
    label_key: str | None = None,
    max_panels: int = MOST_PANELS,
) -> Figure:
    """Draw what Canek did to each batch: its clusters on their tree, their pairs, and which were distrusted.

    Counts are those of the whole correction, even if `adata` is a subset of it.

    Parameters
    ----------
    adata
        A result of Canek.
    key
        The `key_added` of the correction; by default the first that has merges.
    batches
        Draw only the merges of these batches.
    label_key
        A column of `obs`, to name distrusted clusters by their commonest label.
    max_panels
        Of more merges than this, the ambiguous ones and those with most distrusted clusters are drawn.
    """
    stored = Stored(adata, key)
    if key is None:
        stored = Stored(adata, next((name for name in result_keys(adata) if "clusters" in adata.uns[name]), None))
    if "clusters" not in stored.info:
        found = "The data holds no correction" if stored.key is None else f"uns[{stored.key!r}] holds no clusters"
        raise InputError(f"{found}. Only Canek corrects a batch cluster by cluster.")
    check_count("max_panels", max_panels, MOST_PANELS_ASKED)
    table, clusters = merge_tables(stored, None if label_key is None else read_partial_labels(adata, label_key))
    chosen, corrected = table, table["batch"].astype(str)
    if batches is not None:
        wanted = [str(name) for name in ([batches] if isinstance(batches, str | int) else batches)]
        if unknown := [name for name in wanted if name not in set(corrected)]:
            raise InputError(f"batches: {listed(unknown)} was not merged. The merged batches are: {listed(corrected)}.")
        chosen = table[corrected.isin(wanted)]
    if chosen.empty:
        raise InputError("There is no merge to draw.")
    return _drawn(draw_merges, most_doubtful(chosen, max_panels), clusters, len(table))


def _drawn(draw: Callable[..., None], *arguments: Any) -> Figure:
    figure = plt.figure(layout="constrained")
    try:
        draw(figure, *arguments)
    except BaseException:
        plt.close(figure)
        raise
    return figure
