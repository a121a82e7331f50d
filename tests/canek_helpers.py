"""Small inputs and plain scores for Canek's tests. The scores use scikit-learn, not the package's own metrics."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors

import gpucorrect


@cache
def _simulated(n_cells, options):
    return gpucorrect.datasets.simulate(n_cells, **dict(options))


def simulated(n_cells=900, **options):
    """A fresh copy. Options must be hashable, so a composition is a tuple of tuples."""
    return _simulated(n_cells, tuple({"n_genes": 300, "n_types": 4, **options}.items())).copy()


def corrected(points, batches, **options):
    """Canek on a bare embedding. Further columns of obs are given as `obs`."""
    obs = pd.DataFrame({"batch": batches, **options.pop("obs", {})}, map(str, range(len(points))))
    adata = ad.AnnData(obs=obs, obsm={"X_pca": points})
    gpucorrect.canek(adata, basis="X_pca", device="cpu", **options)
    return adata


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def log_normalized(counts):
    counts = dense(counts).astype(np.float64)
    return np.log1p(counts * 1e4 / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9))


def neighbors(points, k):
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)


def mixing(points, batches, types):
    """Share of other-batch neighbours within each shared type, over what perfect mixing gives."""
    batches, types, scores = pd.factorize(np.asarray(batches))[0], np.asarray(types), []
    for name in np.unique(types):
        own = batches[types == name]
        expected = 1 - ((np.bincount(own) / len(own)) ** 2).sum()
        if len(own) >= 30 and expected > 0.02:
            scores.append((own[neighbors(points[types == name], 15)] != own[:, None]).mean() / expected)
    return float(np.mean(scores))


def mixing_of(adata, key="X_canek"):
    return mixing(adata.obsm[key], adata.obs["batch"], adata.obs["cell_type"])


def purity(points, types, k=10):
    """Each type's share of same-type neighbours."""
    types = np.asarray(types)
    return pd.Series((types[neighbors(points, k)] == types[:, None]).mean(axis=1)).groupby(types).mean()


def uncorrected(adata, key="canek"):
    return adata.obsm[f"X_{key}"] - adata.obsm[f"{key}_weights"] @ adata.uns[key]["shifts"]
