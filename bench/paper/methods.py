"""The methods, each with its defaults, on log-normalised variable genes or, if there are none, on `X_pca`."""

from functools import partial
from typing import NamedTuple

import anndata as ad
import numpy as np
import scanpy as sc
import scipy.sparse as sp

import gpucorrect

UNCORRECTED, OURS = "Uncorrected", "Canek"
N_PCS = 50


class Output(NamedTuple):
    values: np.ndarray
    is_embedding: bool = False
    is_log_expression: bool = True


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.array(matrix)


def pca(matrix, scale):
    adata = ad.AnnData(dense(matrix).astype(np.float32, copy=False))
    if scale:
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, N_PCS, svd_solver="covariance_eigh" if adata.n_obs > 2 * adata.n_vars else "arpack")
    return adata.obsm["X_pca"]


def uncorrected(adata, scale):
    return Output(adata.X) if adata.n_vars else Output(adata.obsm["X_pca"], True)


def canek(adata, scale, flavor):
    gpucorrect.canek(adata, flavor=flavor, device="cpu", basis=None if adata.n_vars else "X_pca")
    return Output(adata.layers["canek"]) if adata.n_vars else Output(adata.obsm["X_canek"], True)


def harmony(adata, scale):
    import harmonypy

    points = pca(adata.X, scale) if adata.n_vars else adata.obsm["X_pca"]
    return Output(np.asarray(harmonypy.run_harmony(points, adata.obs, "batch", verbose=False).Z_corr), True)


def combat(adata, scale):
    values = ad.AnnData(dense(adata.X if adata.n_vars else adata.obsm["X_pca"]), obs=adata.obs)
    return Output(sc.pp.combat(values, "batch", inplace=False), not adata.n_vars)


def scanorama(adata, scale):
    import scanorama

    members = list(adata.obs.groupby("batch", observed=True).indices.values())
    if adata.n_vars:
        # It sorts genes by name.
        genes = [[f"{gene:06d}" for gene in range(adata.n_vars)]] * len(members)
        parts, _ = scanorama.correct([adata.X[rows] for rows in members], genes, return_dense=True, verbose=0)
    else:
        # Its kernel width assumes cells of unit length.
        points = adata.obsm["X_pca"] / np.linalg.norm(adata.obsm["X_pca"], axis=1, keepdims=True)
        parts = scanorama.assemble([points[rows] for rows in members], verbose=0)
    return Output(np.vstack(parts)[np.argsort(np.concatenate(members))], not adata.n_vars, False)


METHODS = {
    UNCORRECTED: uncorrected,
    OURS: partial(canek, flavor="calibrated"),
    "Canek-paper": partial(canek, flavor="paper"),
    "Harmony": harmony,
    "ComBat": combat,
    "Scanorama": scanorama,
}
PEERS = ["Harmony", "ComBat", "Scanorama"]


def run(method, adata, scale):
    """The method sees the batches and no other annotation. `scale` is for a PCA that it makes of its input."""
    blind = ad.AnnData(adata.X, obs=adata.obs[["batch"]].copy(), var=adata.var[[]], obsm=dict(adata.obsm))
    return METHODS[method](blind, scale)
