"""The report's page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from gpucorrect.api.batches import Keys
from gpucorrect.io.atomic import REPORT, check_destinations, check_kind
from gpucorrect.metrics.corrections import correction_sizes, gene_changes, merge_tables, most_doubtful
from gpucorrect.metrics.stored import Stored
from gpucorrect.metrics.table import METRICS, Comparison
from gpucorrect.pl.cells import N_DRAWN, Pictures, draw_before_after, draw_correction_size
from gpucorrect.pl.trees import MOST_PANELS, draw_merges
from gpucorrect.report.findings import findings
from gpucorrect.report.frame import image, write_html

MOST_PICTURED = 3
"""Embeddings beside the uncorrected one; more would be too small to read."""
N_GENES_LISTED = 20


def write_report(
    adata: AnnData,
    path: str | Path,
    *,
    batch_key: Keys | None = None,
    label_key: str | None = None,
    embeddings: str | Sequence[str] | None = None,
    before: str | None = None,
    device: str = "auto",
    rng: Any = 0,
) -> pd.DataFrame:
    """Write one self-contained HTML page with findings in plain words, figures, scores and Canek's merges.

    The options are those of :func:`gpucorrect.metrics.compare`. The file appears whole or not at all.

    Returns
    -------
    The table of scores.
    """
    comparison = Comparison(
        adata, embeddings, batch_key=batch_key, label_key=label_key, before=before, device=device, rng=rng
    )
    check_destinations([path], [adata.filename])
    check_kind(path, REPORT)
    table = comparison.table()
    write_page(comparison, table, path)
    return table


def write_page(comparison: Comparison, table: pd.DataFrame, path: str | Path, title: str | None = None) -> None:
    pictures, pictured = Pictures(comparison), comparison.names[:MOST_PICTURED]
    write_html(
        "page.html",
        path,
        title=title,
        adata=comparison.stored.adata,
        comparison=comparison,
        findings=findings(comparison, table),
        before_after=image(draw_before_after, pictures, pictured),
        n_pictured=len(pictured),
        n_drawn=len(pictures.cells),
        some_batches=pictures.colorings[0] is not comparison.batches,
        table=table,
        scores=list(_score_rows(table)),
        corrections=[_correction(stored, pictures) for stored in comparison.corrections],
    )


def _score_rows(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for name, values in table.round(3).items():
        metric = METRICS[str(name)]
        rivals = values.iloc[1:] if name == "kept" else values  # the uncorrected cells keep all by definition
        best = rivals.max() if metric.higher_is_better else rivals.min()
        cells = [(value, rivals.nunique() > 1 and value == best) for value in values]
        yield {"metric": metric, "cells": cells}


def _correction(stored: Stored, pictures: Pictures) -> dict[str, Any]:
    part: dict[str, Any] = {"key": stored.key, "info": stored.info}
    part["params"] = {name: stored.param(name) for name in stored.info["params"]}
    if sizes := correction_sizes(stored, pictures.cells):
        part["sizes"] = image(draw_correction_size, pictures, f"X_{stored.key}", *sizes)
    if (changes := gene_changes(stored, pictures.order[:N_DRAWN])) is not None and changes.any():
        part["genes"] = list(changes[changes > 0].nlargest(N_GENES_LISTED).items())
    if "on_off" in stored.info:
        part["on_off"], part["n_on_off"] = (
            list(_on_off_rows(stored.info["on_off"])),
            len(stored.info["on_off"]["genes"]),
        )
    if len(stored.info.get("merges", ())):
        merges, clusters = merge_tables(stored, pictures.comparison.labels)
        part["merges"] = merges.to_dict("records")
        part["trees"] = image(draw_merges, most_doubtful(merges, MOST_PANELS), clusters, len(merges))
        part["n_trees"] = min(len(merges), MOST_PANELS)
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
