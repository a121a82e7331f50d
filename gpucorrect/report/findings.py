"""Scores and diagnostics in plain words."""

from collections.abc import Iterator

import pandas as pd

from gpucorrect.api.options import listed
from gpucorrect.metrics.corrections import merge_tables
from gpucorrect.metrics.stored import UNCORRECTED
from gpucorrect.metrics.table import METRICS, Comparison
from gpucorrect.report.words import Finding, by_urgency, counted, score_text

WELL_MIXED, PARTLY_MIXED = 0.8, 0.4
EVENLY_MIXED = 0.25
MANY_BATCHES = 5
"""From here on, cells can have mostly other batches as neighbours while whole groups of batches lie apart."""
MEAN_PURITY_LOSS, LABEL_PURITY_LOSS = 0.03, 0.2
FEW_KEPT = 0.6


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
    found += _score_findings(table, comparison.labels is not None, len(comparison.batches.names))
    return by_urgency(found)


def _so_many_are(n: int, total: int, noun: str) -> str:
    return f"{n:,} of {counted(total, noun)} {'is' if n == 1 else 'are'}"


def _merge_findings(merges: pd.DataFrame, clusters: pd.DataFrame) -> Iterator[Finding]:
    if len(moved := merges["name"][merges["ambiguous"] & ~merges["kept_apart"]]):
        yield Finding(
            "warning",
            f"{_so_many_are(len(moved), len(merges), 'merge')} ambiguous.",
            f"For {listed(moved)}, the data cannot tell a batch effect from different cell types. The difference was "
            "taken for a batch effect and removed, so different cell types may have been merged. Check marker genes "
            "before you rely on it. A batch that shares cell types with both sides settles the question.",
        )
    if len(apart := merges["name"][merges["kept_apart"]]):
        yield Finding(
            "warning",
            f"{_so_many_are(len(apart), len(merges), 'merge')} ambiguous, and left uncorrected.",
            f"For {listed(apart)}, no cell type in common with the other batches was found, so the cells were not "
            "moved. That is right if they are other cell types. If marker genes show the same types, the batch "
            "effect remains.",
        )
    if len(distrusted := clusters[clusters["distrusted"] & ~merges["kept_apart"].to_numpy()[clusters["merge"]]]):
        labels = distrusted["label"][distrusted["label"] != ""].value_counts().index
        yield Finding(
            "note",
            f"{_so_many_are(len(distrusted), len(clusters), 'cluster')} distrusted.",
            "Where a cluster's pairs are missing or disagree with the rest of its batch, it follows trusted "
            "clusters near it, or the whole batch. That is expected for a cell type that the other batches lack, and "
            "keeps it from being merged with another."
            + (f" The commonest labels there: {listed(labels)}." if len(labels) else ""),
        )


def _score_findings(table: pd.DataFrame, labelled: bool, n_batches: int) -> Iterator[Finding]:
    before = table.iloc[0].dropna()
    if len(table) == 1:
        yield Finding("note", "There is no corrected embedding.", "The scores describe the data as it is.")
    for name, scores in table.iloc[1:].iterrows():
        after, shown = scores.dropna(), listed([name])
        if "mixing" in after:
            yield _mixing(shown, before, after, labelled, n_batches)
        if "purity" in after:
            yield _purity(shown, *(pd.Series(table.attrs["purity"][row]) for row in (UNCORRECTED, name)))
        elif "kept" in after:
            yield _kept(shown, after["kept"])


def _mixing(name: str, before: pd.Series, after: pd.Series, labelled: bool, n_batches: int) -> Finding:
    mixing, even = min(after["mixing"], 1), after.get("kbet_within", after["kbet"])
    detail = (
        f"{'Within a label, cells' if labelled else 'Cells'} have {mixing:.0%} as many neighbours from other batches "
        f"as chance would give; before, {min(before['mixing'], 1):.0%}."
    )
    causes = f"really differ {'by condition or donor' if labelled else 'in their cell types'}"
    if mixing < WELL_MIXED:
        headline = f"Batches {'mix only in part' if mixing >= PARTLY_MIXED else 'stay largely apart'} in {name}."
        detail += f" What remains is batch effect, unless the batches {causes}."
        return Finding("note" if mixing >= PARTLY_MIXED else "warning", headline, detail)
    if n_batches >= MANY_BATCHES and even < EVENLY_MIXED:
        detail += (
            f" But only {even:.0%} of neighbourhoods hold all batches in proportion (kBET), so groups of batches, such "
            f"as technologies, may still lie apart, or the batches {causes}."
        )
        return Finding("note", f"Batches mix, but not evenly, in {name}.", detail)
    return Finding("good", f"Batches mix well in {name}.", detail)


def _purity(name: str, before: pd.Series, after: pd.Series) -> Finding:
    """From each label's purity."""
    detail = f"In the average label, {after.mean():.0%} of neighbours share the label; before, {before.mean():.0%}."
    losses = (before - after).sort_values(ascending=False)
    if len(blurred := losses.index[losses > LABEL_PURITY_LOSS]):
        detail += f" It fell most for {listed(blurred)}, which may now overlap other cell types."
    elif losses.mean() <= MEAN_PURITY_LOSS:
        return Finding("good", f"Labels stay as distinct in {name}.", detail)
    return Finding("warning", f"Some labels are less distinct in {name}.", detail)


def _kept(name: str, kept: float) -> Finding:
    detail = f"{kept:.0%} of a cell's neighbours within its own batch stay its neighbours."
    if kept < FEW_KEPT:
        detail += " Fewer stay whenever a method learns a space of its own; labels would show if cell types suffered."
        return Finding("note", f"Each batch is rearranged in {name}.", detail)
    return Finding("good", f"Each batch keeps its structure in {name}.", detail)
