"""How far a stored correction moved cells and genes, and how each merge went."""

import numpy as np
import pandas as pd

from gpucorrect.api import corrected
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.silhouettes import one_hot
from gpucorrect.metrics.stored import Labels, Stored
from gpucorrect.progress import logger

DISTRUSTED_BELOW = 0.5
NO_CLUSTERS = pd.DataFrame(columns=["merge", "cells", "trust"], dtype=int)
"""scAEQN has doubts about batches, and records no clusters."""


def correction_sizes(stored: Stored, cells: Indices) -> tuple[Scores, str] | None:
    """The length of each cell's correction and the space that it is measured in; None if neither can be had."""
    if moves := stored.moves(stored.key):
        return np.linalg.norm(moves[0][cells] @ moves[1], axis=1), "the embedding"
    sizes = _sizes_in_genes(stored, cells)
    return sizes and (sizes[0], "log expression")


def gene_changes(stored: Stored, cells: Indices) -> pd.Series | None:
    """Each gene's root mean square correction over `cells`."""
    sizes = _sizes_in_genes(stored, cells)
    return sizes and pd.Series(sizes[1], index=stored.adata.var_names)


def _sizes_in_genes(stored: Stored, cells: Indices) -> tuple[Scores, Scores] | None:
    if stored.key is None or not stored.adata.n_vars or not corrected.has_correction(stored.adata, stored.key):
        return None
    try:
        return corrected.correction_sizes(stored.adata, stored.key, cells)
    except InputError as error:
        logger.info("The changes of genes are left out. %s", error)
        return None


def merge_tables(stored: Stored, labels: Labels | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merges and clusters, with `distrusted` added to both, merges' `name` and `verdict`, and clusters' `label`."""
    merges = stored.info["merges"].reset_index(drop=True)
    clusters = stored.info.get("clusters", NO_CLUSTERS).reset_index(drop=True)
    clusters = clusters.assign(distrusted=clusters["trust"] < DISTRUSTED_BELOW, label="")
    if labels is not None and (moves := stored.moves(stored.key)) and len(clusters):
        votes = (moves[0].T @ one_hot(labels.codes)).toarray()
        clusters["label"] = np.where(votes.max(axis=1) > 0, np.array(labels.names)[votes.argmax(axis=1)], "")
    clusters = clusters[clusters["merge"] >= 0]  # the others are of a whole study or chemistry
    names = [
        f"{batch} ({level})" if level else str(batch)
        for batch, level in zip(merges["batch"], merges["level"], strict=True)
    ]
    distrusted = np.bincount(clusters["merge"][clusters["distrusted"]].astype(int), minlength=len(merges))
    verdicts = np.select([merges["kept_apart"], merges["ambiguous"]], ["left uncorrected", "ambiguous"], "")
    return merges.assign(name=names, distrusted=distrusted, verdict=verdicts), clusters


def most_doubtful(merges: pd.DataFrame, limit: int) -> pd.DataFrame:
    """Ambiguous merges, then those with most distrusted clusters and fewest pairs; returned in merge order."""
    ranked = merges.sort_values(["ambiguous", "distrusted", "paired_share"], ascending=[False, False, True])
    return ranked.head(limit).sort_index()
