"""One metric of one embedding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from anndata import AnnData

from gpucorrect.api.batches import Keys, read_batches
from gpucorrect.api.expression import stored_embedding
from gpucorrect.api.options import check_count, seed_from
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.metrics.scorer import ALPHA, KMEANS_RUNS, N_SCORED, PERPLEXITY, Scorer, acceptance, median_lisi
from gpucorrect.metrics.stored import check_cells, read_partial_labels, read_points

MOST_NEIGHBORS = 1000


def kbet(
    adata: AnnData,
    basis: str,
    batch_key: Keys = "batch",
    *,
    label_key: str | None = None,
    n_neighbors: int | Sequence[int] | None = None,
    alpha: float = ALPHA,
    n_scored: int = N_SCORED,
    device: str = "auto",
    rng: Any = 0,
) -> float:
    """kBET's acceptance rate: the share of neighbourhoods that hold the batches in their overall proportions.

    Parameters
    ----------
    adata, basis
        The embedding is `adata.obsm[basis]`.
    batch_key
        The column of `obs` with the batches, or a list of columns.
    label_key
        If given, cells are tested within their label, so that batches may differ in composition.
    n_neighbors
        Cells in a neighbourhood, its centre included; several sizes give the mean rate. By default an eighth of the
        cells, but 10 to 90.
    alpha
        Level of the chi-squared test.
    n_scored, device, rng
        As in :func:`compare`.

    Returns
    -------
    From 0 to 1; random mixing gives about `1 - alpha`. NaN if no label has 20 cells and two batches.
    """
    check_cells(adata)
    batches = read_batches(adata, batch_key, allow_single=True).codes
    _check_several(batches, batch_key)
    groups = np.zeros_like(batches) if label_key is None else read_partial_labels(adata, label_key).codes
    sizes = [] if n_neighbors is None else np.ravel(n_neighbors).tolist()
    for size in sizes:
        check_count("n_neighbors", size, min(MOST_NEIGHBORS, adata.n_obs))
    if 1 in sizes or not 0 < alpha < 1:
        raise InputError("kbet needs n_neighbors of 2 or more, and alpha between 0 and 1.")
    with _scorer(adata, basis, n_scored, device, rng) as scorer:
        shared = list(scorer.shared_groups(batches, groups, max(sizes, default=None)))
    return float(np.mean([acceptance(shared, batches, size, alpha) for size in sizes or [None]]))


def lisi(
    adata: AnnData,
    basis: str,
    key: str,
    *,
    perplexity: int = PERPLEXITY,
    n_scored: int = N_SCORED,
    device: str = "auto",
    rng: Any = 0,
) -> float:
    """The median local inverse Simpson index: iLISI if `obs[key]` holds batches, and cLISI if cell types.

    Cells without a label are left out. `n_scored`, `device` and `rng` are as in :func:`compare`.

    Returns
    -------
    The effective number of different labels around a cell, from 1 up.
    """
    codes = _read_codes(adata, key)
    check_count("perplexity", perplexity, MOST_NEIGHBORS // 3)
    with _scorer(adata, basis, n_scored, device, rng) as scorer:
        return median_lisi(scorer.neighbors(scorer.sample(codes), 3 * perplexity - 1, codes), codes, perplexity)


def silhouette(
    adata: AnnData, basis: str, key: str, *, n_scored: int = N_SCORED, device: str = "auto", rng: Any = 0
) -> float:
    """The mean silhouette width of the batches or cell types in `obs[key]`.

    Cells without a label are left out. `n_scored`, `device` and `rng` are as in :func:`compare`.

    Returns
    -------
    From -1 to 1: near 1 if the groups lie apart, and 0 or below if they overlap.
    """
    codes = _read_codes(adata, key)
    with _scorer(adata, basis, n_scored, device, rng) as scorer:
        return scorer.silhouettes(codes)[0]


def kmeans_ari(
    adata: AnnData,
    basis: str,
    key: str,
    *,
    n_runs: int = KMEANS_RUNS,
    n_scored: int = N_SCORED,
    device: str = "auto",
    rng: Any = 0,
) -> float:
    """The mean adjusted Rand index of `obs[key]` and `n_runs` k-means clusterings with a cluster for each label.

    It clusters 10,000 labelled cells, or `n_scored` if that is more. `device` and `rng` are as in :func:`compare`.

    Returns
    -------
    1 if the clusters are the labels, and about 0 if they are unrelated.
    """
    codes = _read_codes(adata, key)
    check_count("n_runs", n_runs)
    with _scorer(adata, basis, n_scored, device, rng) as scorer:
        return scorer.kmeans_ari(codes, n_runs=n_runs)[0]


def _read_codes(adata: AnnData, key: str) -> Indices:
    check_cells(adata)
    codes = read_partial_labels(adata, key, "key").codes
    _check_several(codes, key)
    return codes


def _check_several(codes: Indices, key: Keys) -> None:
    if codes.max() < 1:
        raise InputError(f"obs[{key!r}] holds a single value; this metric needs two or more.")


@contextmanager
def _scorer(adata: AnnData, basis: str, n_scored: int, device: str, rng: Any) -> Iterator[Scorer]:
    check_count("n_scored", n_scored)
    backend = get_backend(device, stored_embedding(adata, basis))
    with backend.active():
        yield Scorer(backend, read_points(adata, basis, backend), n_scored, seed_from(rng))
