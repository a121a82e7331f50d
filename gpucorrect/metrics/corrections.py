"""How far a stored correction moved cells and genes, and how each merge went."""

from typing import Any

import numpy as np
import pandas as pd

from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.metrics.local import Scores
from gpucorrect.metrics.silhouettes import one_hot
from gpucorrect.metrics.stored import Labels, Stored, on_host

DISTRUSTED_BELOW = 0.5
CELLS_PER_STEP = 2048


def gene_moves(stored: Stored) -> tuple[Any, Any] | None:
    """Weights and components x genes vectors, on the host, if genes were corrected."""
    adata, weights, vectors = stored.adata, f"{stored.key}_weights", f"{stored.key}_vectors"
    if weights not in adata.obsm or vectors not in adata.varm or not adata.n_vars:
        return None
    return on_host(adata.obsm[weights]), on_host(adata.varm[vectors]).T


def correction_sizes(stored: Stored, cells: Indices) -> tuple[Scores, str] | None:
    """The length of each cell's correction and the space that it is measured in; None if none is stored."""
    moves = stored.moves(stored.key)
    space = "the embedding" if moves else "log expression"
    if not (moves := moves or gene_moves(stored)):
        return None
    weights, vectors = moves
    if vectors.shape[1] > len(vectors):
        vectors = np.transpose(np.linalg.qr(vectors.T, mode="r"))  # the same lengths, from fewer columns
    steps = np.split(cells, range(CELLS_PER_STEP, len(cells), CELLS_PER_STEP))
    return np.concatenate([np.linalg.norm(weights[step] @ vectors, axis=1) for step in steps]), space


def gene_changes(stored: Stored, cells: Indices) -> pd.Series | None:
    """Each gene's root mean square correction over `cells`."""
    if not (moves := gene_moves(stored)):
        return None
    weights, vectors = moves[0][cells], moves[1]
    squares = np.einsum("cg,cg->g", (weights.T @ weights) @ vectors, vectors) / len(cells)
    return pd.Series(np.sqrt(np.maximum(squares, 0)), index=stored.adata.var_names)


def merge_tables(stored: Stored, labels: Labels | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merges and clusters, with `distrusted` added to both, merges' `name` and `verdict`, and clusters' `label`."""
    if "merges" not in stored.info:
        found = "The data holds no correction" if stored.key is None else f"uns[{stored.key!r}] holds no merges"
        raise InputError(f"{found}. Only Canek merges batches one by one.")
    merges, clusters = (stored.info[name].reset_index(drop=True) for name in ("merges", "clusters"))
    clusters = clusters.assign(distrusted=clusters["trust"] < DISTRUSTED_BELOW, label="")
    if labels is not None and (moves := stored.moves(stored.key)) and len(clusters):
        votes = (moves[0].T @ one_hot(labels.codes)).toarray()
        clusters["label"] = np.where(votes.max(axis=1) > 0, np.array(labels.names)[votes.argmax(axis=1)], "")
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
