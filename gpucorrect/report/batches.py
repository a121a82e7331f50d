"""A row for each batch, with what is doubtful about it and what to do."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpucorrect.metrics.corrections import merge_tables
from gpucorrect.metrics.losses import Loss
from gpucorrect.metrics.stored import Stored
from gpucorrect.metrics.table import Comparison
from gpucorrect.report.words import PARTLY_MIXED, some

DISTRUSTED_SHARE = 0.25
FAR_SHIFT = 3
"""Times the median batch's."""


def batch_rows(comparison: Comparison, stored: Stored, table: pd.DataFrame, losses: list[Loss]) -> list[dict[str, Any]]:
    """Those with most advice first, and then the least mixed."""
    name, batches = f"X_{stored.key}", comparison.batches
    facts = pd.DataFrame({"name": pd.Series(batches.names, dtype=object), "cells": np.bincount(batches.codes)})
    facts["mixing"] = facts["name"].map(table.attrs["batches"][name])
    rows = facts.join(_diagnostics(comparison, stored), on="name").to_dict("records")
    for code, row in enumerate(rows):
        row["levels"] = [
            column.labels.names[levels[0]]
            for column in comparison.design
            if column.role != "batch" and len(levels := np.flatnonzero(column.cells[code])) == 1
        ]
        numbers = [n for n, loss in enumerate(losses, 1) if loss.embedding == name and code in loss.population.batches]
        row["advice"] = list(_advice(row, numbers))
    return sorted(rows, key=lambda row: (-len(row["advice"]), np.nan_to_num(row["mixing"], nan=np.inf)))


def _diagnostics(comparison: Comparison, stored: Stored) -> pd.DataFrame:
    """Canek's own, by the batch's name. A batch that was corrected in several levels has their worst."""
    columns = ["paired_share", "shift", "far", "ambiguous", "kept_apart", "distrusted_share", "distrusted_labels"]
    if not len(stored.info.get("merges", ())):
        return pd.DataFrame(columns=columns, index=pd.Index([], dtype=object), dtype=float)
    merges, clusters = merge_tables(stored, comparison.labels)
    names = merges["batch"].astype(str)
    worst = {"paired_share": "min", "shift": "max", "ambiguous": "any", "kept_apart": "any"}
    found = merges.groupby(names).agg(worst)
    usual = found["shift"].median()
    distrusted = clusters[clusters["distrusted"]].sort_values("cells", ascending=False)
    by_batch = distrusted.groupby(names.to_numpy()[distrusted["merge"]])
    return found.assign(
        far=(found["shift"] > FAR_SHIFT * usual) & (usual > 0),
        distrusted_share=by_batch["cells"].sum() / merges.groupby(names)["cells"].sum(),
        distrusted_labels=by_batch["label"].agg(lambda labels: some([x for x in labels.unique() if x], 4)),
    )[columns]


def _advice(row: dict[Any, Any], lost: list[int]) -> Iterator[tuple[str, str]]:
    """Each problem with what to do. A batch that was held fixed has NaN for Canek's diagnostics."""
    if lost:
        yield f"Lost population {some(lost, 5)}.", "Look at its genes, under “Lost populations”."
    if row["kept_apart"] == 1:
        yield "Left uncorrected.", "If its markers show the same cell types as elsewhere, name some of them in labels=."
        return
    if row["ambiguous"] == 1:
        yield "Ambiguous.", "Check that its cells have the markers of the cells that they now lie among."
    if row["mixing"] < PARTLY_MIXED:
        yield "Stays apart.", "If its cells are sound and of the usual types, raise strength= or give labels=."
    if row["distrusted_share"] >= DISTRUSTED_SHARE:
        kinds = f" ({row['distrusted_labels']})" if row["distrusted_labels"] else ""
        problem = f"{row['distrusted_share']:.0%} of its cells{kinds} have no sure match."
        yield problem, "Check whether other batches have such cells; they only followed the rest of the batch."
    if row["far"] == 1:
        yield "Moved far more than the others.", "Check its depth, its quality and that it is the sample you think."
