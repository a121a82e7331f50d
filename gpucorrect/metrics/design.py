"""The columns of `obs` that describe a study's design, and how each lies across the batches."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpucorrect.api.batches import Keys, read_column
from gpucorrect.backends.protocol import Indices
from gpucorrect.metrics.silhouettes import one_hot
from gpucorrect.metrics.stored import Labels, Stored, read_partial_labels

MOST_LEVELS = 20
MOST_FOUND = 6
CELLS_TO_JUDGE_BY = 5000
CONFOUNDED = 0.9
"""The share of a column's variation that the batch determines."""
CONDITION = re.compile(r"(?i)condition|treat|disease|diagnos|(geno|pheno)type|(?<![a-z])(stim|status|case|group|arm\b)")

Role = Literal["batch", "within", "condition", "other"]


class Column(NamedTuple):
    labels: Labels
    role: Role
    """A "condition" is known by its name, or was named by the user."""
    cells: Indices
    """Batches x levels."""

    @property
    def confounding(self) -> float:
        return explained_share(self.cells)

    @property
    def batches_per_level(self) -> Indices:
        return np.count_nonzero(self.cells, axis=0)


def key_list(keys: Keys | None) -> list[str]:
    return [] if keys is None else [keys] if isinstance(keys, str | int) else list(keys)


def design_columns(
    stored: Stored, within: Keys | None, design: Keys | None, ignored: Collection[object]
) -> list[Column]:
    """Those of `batch_key` and `within`, then `design`. By default that is what looks like a trait of whole batches."""
    adata, batch_keys = stored.adata, key_list(stored.batch_columns())
    named = [read_partial_labels(adata, key, "design") for key in key_list(design)]
    columns = [_column(stored, key, "batch") for key in batch_keys if len(batch_keys) > 1]
    columns = [column for column in columns if len(column.labels.names) < len(stored.batches.names)]
    columns += [_column(stored, key, "within") for key in key_list(within) if key not in batch_keys]
    columns = [column for column in columns if len(column.labels.names) > 1]
    known = {*batch_keys, *key_list(within)}
    if design is not None:
        fresh = (labels for labels in named if labels.title not in known)
        return columns + [Column(labels, "condition", crossed(stored.batches, labels)) for labels in fresh]
    keys = [
        key for key in adata.obs.columns if key not in known and key not in ignored and _has_few_values(stored, key)
    ]
    found = [_column(stored, key, "condition" if CONDITION.search(str(key)) else "other") for key in keys]
    found = [column for column in found if _is_design(column)]
    return columns + sorted(found, key=lambda column: column.role != "condition")[:MOST_FOUND]


def crossed(first: Labels, second: Labels) -> Indices:
    """The cells of each pair of labels."""
    return (one_hot(first.codes).T @ one_hot(second.codes)).toarray().astype(np.int64)


def explained_share(cells: Indices) -> float:
    """Goodman and Kruskal's tau: 1 if the row determines the column, and 0 if it tells nothing."""
    shares = cells[cells.any(axis=1)] / max(cells.sum(), 1)
    chance = np.square(shares.sum(axis=0)).sum()
    return float(((shares**2).sum(axis=1) @ (1 / shares.sum(axis=1)) - chance) / (1 - chance)) if chance < 1 else 0.0


def _column(stored: Stored, key: str, role: Role) -> Column:
    labels = Labels(str(key), *read_column(stored.adata, key, "design", allow_missing=True))
    return Column(labels, role, crossed(stored.batches, labels))


def _has_few_values(stored: Stored, key: str) -> bool:
    """From a sample, so that barcodes and measurements cost little."""
    if not isinstance(key, str) or key.endswith("_original"):
        return False
    some = np.asarray(stored.adata.obs[key][:: stored.adata.n_obs // CELLS_TO_JUDGE_BY + 1])
    if some.ndim > 1 or pd.api.types.infer_dtype(values := pd.Series(some, dtype=object).dropna()) == "mixed":
        return False
    return 1 < values.nunique() <= MOST_LEVELS


def _is_design(column: Column) -> bool:
    """A column with nearly a level for each batch is just another name for the batches."""
    n_batches, n_levels = column.cells.shape
    if n_batches < 2 or not 1 < n_levels <= MOST_LEVELS:
        return False
    return column.role == "condition" or (column.confounding >= CONFOUNDED and 2 * n_levels <= n_batches)
