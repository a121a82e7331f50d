"""Scores and diagnostics in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpucorrect.api.options import listed
from gpucorrect.metrics.corrections import merge_tables
from gpucorrect.metrics.table import METRICS, Comparison

WELL_MIXED, PARTLY_MIXED = 0.8, 0.4
PURITY_LOSS = 0.03
FEW_KEPT = 0.6


class Finding(NamedTuple):
    tone: Literal["warning", "good", "note"]
    headline: str
    detail: str


def counted(n: int, noun: str, plural: str = "s") -> str:
    return f"{n:,} {noun}{'' if n == 1 else plural}"


def score_text(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:z.3f}"


def table_text(table: pd.DataFrame) -> str:
    """For a terminal: a line for each metric, and a column for each embedding."""
    width = max(len(METRICS[metric].title) for metric in table.columns)
    titles = [
        f"{METRICS[metric].title:{width}} ({'higher' if METRICS[metric].higher_is_better else 'lower'} is better)"
        for metric in table.columns
    ]
    names = [repr(name)[1:-1] for name in table.index]  # control characters stay text
    return pd.DataFrame(table.to_numpy().T, index=titles, columns=names).map(score_text).to_string(col_space=12)


def findings(comparison: Comparison, table: pd.DataFrame) -> list[Finding]:
    """Warnings first, and ambiguous merges first among them."""
    merged = [stored for stored in comparison.corrections if len(stored.info.get("merges", ()))]
    found = []
    for stored in merged:
        prefix = f"In {listed([f'X_{stored.key}'])}, " if len(comparison.names) > 1 else ""
        for finding in _merge_findings(*merge_tables(stored, comparison.labels)):
            found.append(finding._replace(headline=prefix + finding.headline))
    found += _score_findings(table, comparison.labels is not None)
    return sorted(found, key=lambda finding: ("warning", "good", "note").index(finding.tone))


def _merge_findings(merges: pd.DataFrame, clusters: pd.DataFrame) -> Iterator[Finding]:
    ambiguous = merges["name"][merges["ambiguous"]]
    if len(ambiguous):
        verb = "is" if len(ambiguous) == 1 else "are"
        yield Finding(
            "warning",
            f"{len(ambiguous):,} of {counted(len(merges), 'merge')} {verb} ambiguous.",
            f"For {listed(ambiguous)}, the data cannot tell a batch effect from different cell types. If such a batch "
            "holds other cell types than the rest, it should lie apart from them; if it holds the same, it should "
            "mix. Check marker genes before you rely on either. A batch that shares cell types with both sides "
            "settles the question.",
        )
    if len(unpaired := merges["name"][merges["pairs"] == 0]):
        yield Finding(
            "warning",
            f"{counted(len(unpaired), 'batch', 'es')} had no pairs.",
            f"There was nothing to estimate a correction from for {listed(unpaired)}.",
        )
    if len(distrusted := clusters[clusters["distrusted"]]):
        labels = distrusted["label"][distrusted["label"] != ""].value_counts().index
        yield Finding(
            "note",
            f"{len(distrusted):,} of {counted(len(clusters), 'cluster')} got mainly the batch-wide correction.",
            "Their pairs were missing or disagreed with the rest of their batch, so they were distrusted. That is "
            "expected for a cell type that earlier batches lack, and keeps it from being merged with another."
            + (f" They are mostly {listed(labels)}." if len(labels) else ""),
        )


def _score_findings(table: pd.DataFrame, labelled: bool) -> Iterator[Finding]:
    before = table.iloc[0].dropna()
    if len(table) == 1:
        yield Finding("note", "There is no corrected embedding.", "The scores describe the data as it is.")
    for name, scores in table.iloc[1:].iterrows():
        after, shown = scores.dropna(), listed([name])
        if "mixing" in after:
            yield _mixing(shown, before["mixing"], after["mixing"], labelled)
        if "purity" in after:
            yield _purity(shown, before["purity"], after["purity"])
        elif "kept" in after:
            yield _kept(shown, after["kept"])


def _mixing(name: str, before: float, after: float, labelled: bool) -> Finding:
    scope = "Within a label, cells have" if labelled else "Cells have"
    detail = f"{scope} {after:.0%} as many neighbours from other batches as chance would give; before, {before:.0%}."
    if after >= WELL_MIXED:
        return Finding("good", f"Batches mix well in {name}.", detail)
    headline = f"Batches {'mix only in part' if after >= PARTLY_MIXED else 'stay largely apart'} in {name}."
    cause = "by condition or donor" if labelled else "in their cell types"
    detail += f" What remains is batch effect, unless the batches really differ {cause}."
    return Finding("note" if after >= PARTLY_MIXED else "warning", headline, detail)


def _purity(name: str, before: float, after: float) -> Finding:
    detail = f"For the average label, {after:.0%} of a cell's neighbours share its label; before, {before:.0%}."
    if after < before - PURITY_LOSS:
        return Finding("warning", f"Labels are less distinct in {name}.", f"{detail} Cell types may have been merged.")
    return Finding("good", f"Labels stay as distinct in {name}.", detail)


def _kept(name: str, kept: float) -> Finding:
    detail = f"{kept:.0%} of a cell's neighbours within its own batch stay its neighbours."
    if kept < FEW_KEPT:
        detail += " Fewer stay whenever a method learns a space of its own; labels would show if cell types suffered."
        return Finding("note", f"Each batch is rearranged in {name}.", detail)
    return Finding("good", f"Each batch keeps its structure in {name}.", detail)
