"""The report's page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from gpucorrect.api.batches import Keys
from gpucorrect.io.atomic import REPORT, check_destinations, check_kind
from gpucorrect.metrics.corrections import correction_sizes, gene_changes
from gpucorrect.metrics.losses import Loss, find_losses
from gpucorrect.metrics.populations import examined_cells
from gpucorrect.metrics.scorer import N_SCORED
from gpucorrect.metrics.stored import Stored
from gpucorrect.metrics.table import METRICS, Comparison, with_inputs
from gpucorrect.pl.cells import Pictures, draw_before_after, draw_correction_size
from gpucorrect.pl.losses import draw_loss
from gpucorrect.report.batches import batch_rows
from gpucorrect.report.design import design_rows
from gpucorrect.report.findings import findings
from gpucorrect.report.frame import image, write_html

MOST_PICTURED = 3
"""Embeddings beside the uncorrected one; more would be too small to read."""
MOST_LOSSES_PICTURED = 4
N_GENES_LISTED, CELLS_FOR_GENES = 20, 5000
LEAST_LEAD = 0.01
IDEALS = {"mixing": (None, 1), "kbet": (None, 0.95), "kbet_within": (None, 0.95), "batch_silhouette": (0, None)}
"""What batches that are mixed at random reach."""


def write_report(
    adata: AnnData,
    path: str | Path,
    *,
    batch_key: Keys | None = None,
    label_key: str | None = None,
    embeddings: str | Sequence[str] | None = None,
    within: Keys | None = None,
    design: Keys | None = None,
    before: str | None = None,
    n_dims: int | None = None,
    n_scored: int = N_SCORED,
    device: str = "auto",
    rng: Any = 0,
) -> pd.DataFrame:
    """Write one self-contained HTML page with findings in plain words, figures, scores and the batches to look at.

    The options are those of :func:`gpucorrect.metrics.compare`. The file appears whole or not at all.

    Returns
    -------
    The table of scores.
    """
    keys: dict[str, Any] = {"batch_key": batch_key, "label_key": label_key, "within": within, "design": design}
    comparison = Comparison(adata, embeddings, **keys, before=before, device=device, rng=rng)
    check_destinations([path], [adata.filename])
    check_kind(path, REPORT)
    table = comparison.table(n_dims=n_dims, n_scored=n_scored)
    write_page(comparison, table, find_losses(comparison), path)
    return table


def write_page(
    comparison: Comparison, table: pd.DataFrame, losses: list[Loss], path: str | Path, title: str | None = None
) -> None:
    pictures, pictured, scores = Pictures(comparison), comparison.names[:MOST_PICTURED], with_inputs(table)
    write_html(
        "page.html",
        path,
        title=title,
        adata=comparison.stored.adata,
        comparison=comparison,
        findings=findings(comparison, table, losses),
        before_after=image(draw_before_after, pictures, pictured),
        n_pictured=len(pictured),
        n_drawn=len(pictures.cells),
        some_batches=pictures.colorings[0] is not comparison.batches,
        losses=losses,
        loss_pictures=[image(draw_loss, comparison, loss) for loss in losses[:MOST_LOSSES_PICTURED]],
        examined=[len(cells) for cells in examined_cells(comparison.batches.codes, comparison.seed)],
        design=list(design_rows(comparison)),
        design_panels=[image(draw_before_after, pictures, pictured, [column.labels]) for column in comparison.design],
        table=table,
        embeddings=list(scores.index),
        scores=list(_score_rows(scores, comparison.names)),
        corrections=[_correction(stored, pictures, table, losses) for stored in comparison.corrections],
    )


def _score_rows(scores: pd.DataFrame, corrected: list[str]) -> Iterator[dict[str, Any]]:
    """The best is marked only if it leads by more than sampling explains, and nothing is won by overshooting."""
    for name, values in scores.items():
        metric = METRICS[str(name)]
        rivals = values[corrected] if name == "kept" else values  # an input keeps all by definition
        merits = rivals.clip(*IDEALS.get(str(name), (None, None))).dropna() * (1 if metric.higher_is_better else -1)
        leads = len(merits) > 1 and -np.diff(merits.nlargest(2))[0] > LEAST_LEAD * max(merits.abs().max(), 1)
        yield {"metric": metric, "cells": [(value, leads and row == merits.idxmax()) for row, value in values.items()]}


def _correction(stored: Stored, pictures: Pictures, table: pd.DataFrame, losses: list[Loss]) -> dict[str, Any]:
    part: dict[str, Any] = {"key": stored.key, "info": stored.info}
    part["params"] = {name: stored.param(name) for name in stored.info["params"]}
    part["batches"] = batch_rows(pictures.comparison, stored, table, losses)
    if "levels" in stored.info:
        part["levels"] = stored.info["levels"].to_dict("records")
    if sizes := correction_sizes(stored, pictures.cells):
        part["sizes"] = image(draw_correction_size, pictures, f"X_{stored.key}", *sizes)
    if (changes := gene_changes(stored, pictures.order[:CELLS_FOR_GENES])) is not None and changes.any():
        part["genes"] = list(changes[changes > 0].nlargest(N_GENES_LISTED).items())
    if "on_off" in stored.info:
        part["on_off"] = list(_on_off_rows(stored.info["on_off"]))
        part["n_on_off"] = len(stored.info["on_off"]["genes"])
    return part


def _on_off_rows(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Genes that the same batches lack share a row, and the rows with most genes come first."""
    genes, batches = np.asarray(record["genes"]), np.asarray(record["batches"])
    patterns, which, sizes = np.unique(record["off"], axis=1, return_inverse=True, return_counts=True)
    for row in np.argsort(-sizes, kind="stable"):
        off = patterns[:, row]
        yield {
            "genes": genes[which.ravel() == row].tolist(),
            "off": batches[off].tolist(),
            "on": batches[~off].tolist(),
        }
