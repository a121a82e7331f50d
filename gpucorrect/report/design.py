"""What a study's design allows a correction to tell, in plain words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpucorrect.api.options import listed
from gpucorrect.metrics.design import CONFOUNDED, Column, crossed, explained_share, key_list
from gpucorrect.metrics.stored import UNCORRECTED, Stored
from gpucorrect.metrics.table import Comparison
from gpucorrect.report.words import PARTLY_MIXED, WELL_MIXED, Finding, counted, some


def design_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for column in comparison.design:
        levels = [f"{name} ({n})" for name, n in zip(column.labels.names, column.batches_per_level, strict=True)]
        relation = _relation(column)
        if column.role != "batch" and column.confounding >= CONFOUNDED:
            relation = f"Confounded: {relation[0].lower()}{relation[1:]}"
        yield {"title": column.labels.title, "levels": levels, "relation": relation}


def design_findings(comparison: Comparison, table: pd.DataFrame) -> Iterator[Finding]:
    confounded = [column for column in comparison.design if column.confounding >= CONFOUNDED]
    for column in (column for column in confounded if column.role in ("within", "condition")):
        yield _confounded(comparison, column)
    if others := [column.labels.title for column in confounded if column.role == "other"]:
        yield Finding(
            "note",
            f"The batches fall into groups by {listed(others)}.",
            "What differs between the groups is taken for a batch effect. Add a technical column to batch_key, and "
            "protect a biological one with within=.",
        )
    for stored in comparison.corrections:
        yield from _inseparable(stored, confounded)
    for name in comparison.names:
        for title in (column.labels.title for column in comparison.design if column.role in ("batch", "other")):
            before, after = (table.attrs["design"][row].get(title, np.nan) for row in (UNCORRECTED, name))
            if after < WELL_MIXED:
                yield Finding(
                    "note" if after >= PARTLY_MIXED else "warning",
                    f"The levels of {listed([title])} {'mix only in part' if after >= PARTLY_MIXED else 'stay apart'} "
                    f"in {listed([name])}.",
                    f"Cells have {after:.0%} as many neighbours from other levels as chance would give; before, "
                    f"{min(before, 1):.0%}. That is batch effect, unless the levels really differ in their cells.",
                )


def _relation(column: Column) -> str:
    n_levels = np.count_nonzero(column.cells, axis=1)
    if not (n_mixed := int((n_levels > 1).sum())):
        return "Each batch holds a single level"
    return (
        f"{n_mixed:,} of {counted(len(n_levels), 'batch', 'es')} {'holds' if n_mixed == 1 else 'hold'} several levels"
    )


def _confounded(comparison: Comparison, column: Column) -> Finding:
    """A warning, unless every embedding has protected the column and the design can tell its effect."""
    title, shown = column.labels.title, listed([column.labels.title])
    protected = {f"X_{one.key}": one for one in comparison.corrections if title in key_list(one.param("within"))}
    detail, doubts = [f"{_relation(column)}."], []
    if single := [name for name, n in zip(column.labels.names, column.batches_per_level, strict=True) if n == 1]:
        doubts.append(
            f"With a single batch in {listed(single)}, nothing can tell that level's effect from its batch's."
        )
    twins = [other.labels.title for other in comparison.design if other is not column and _coincide(column, other)]
    if twins:
        doubts.append(f"It coincides with {listed(twins)}, and nothing can tell their effects apart.")
    if exposed := [name for name in comparison.names if name not in protected]:
        remedy = "" if len(single) == len(column.labels.names) else f" To keep it, correct with within={title!r}."
        doubts.append(
            f"{listed(exposed)} may have lost a real difference between the levels along with the batch effect.{remedy}"
        )
    for name, stored in protected.items():
        if "levels" in stored.info:
            kept = [f"{row.kept:.0%} for {row.level!r}" for row in stored.info["levels"].dropna().itertuples()]
            detail.append(f"{listed([name])} kept this much of the levels' differences: {some(kept, 6) or 'unknown'}.")
        else:
            doubts.append(f"{listed([name])} left the levels as they were, so chance differences between them remain.")
    advice = "Test the condition on the counts, with a sum for each donor."
    text = " ".join([*detail, *doubts, *[advice] * (not single)])
    return Finding("warning" if doubts else "note", f"{shown} is confounded with the batches.", text)


def _coincide(first: Column, second: Column) -> bool:
    """Two conditions that do are probably one, under two names."""
    cells = crossed(first.labels, second.labels)
    return second.role in ("batch", "other") and min(explained_share(cells), explained_share(cells.T)) >= CONFOUNDED


def _inseparable(stored: Stored, confounded: list[Column]) -> Iterator[Finding]:
    """The levels that the method could not judge, and that no finding on a `confounded` column names."""
    if (levels := stored.info.get("levels")) is None:
        return
    keys = key_list(stored.param("within"))
    named = (levels["n_batches"] == 1) & any(keys == [column.labels.title] for column in confounded)
    if len(names := levels["level"][~levels["separable"] & ~named]):
        yield Finding(
            "warning",
            f"In {listed([f'X_{stored.key}'])}, a level of {listed(keys)} cannot be told from its batches.",
            f"For {listed(names)}, the difference from the other levels was kept whole, with any batch effect in it.",
        )
