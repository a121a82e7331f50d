"""Three ways to map, each as its own documentation has it, for mapping.py.

Each takes an atlas and returns a function that maps a query. Both hold values as they were published, so normalising
is part of the work. With `picture`, the query also gets places on the atlas's UMAP, and any confidence.
"""

import numpy as np
import scanpy as sc

import gpucorrect
from gpucorrect.backends import get_backend
from gpucorrect.pl.layout import flatten

N_GENES = 2000
UMAP_CURVE = {"a": 0.583, "b": 1.334}
"""scanpy's defaults."""


def logged(adata):
    adata = adata.copy()
    if adata.uns.get("scale") != "lognorm":
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    return adata


def variable(atlas):
    atlas = logged(atlas)
    sc.pp.filter_genes(atlas, min_cells=1)
    sc.pp.highly_variable_genes(atlas, n_top_genes=min(N_GENES, atlas.n_vars), subset=True)
    return atlas


def pca(atlas, n_pcs):
    solver = "covariance_eigh" if atlas.n_obs > 2 * atlas.n_vars else "arpack"
    sc.pp.pca(atlas, min(n_pcs, atlas.n_obs - 1), svd_solver=solver)


def add_picture(atlas, basis):
    """A quick layout stands in for the atlas's UMAP, whose making is no part of mapping."""
    with (backend := get_backend("cpu")).active():
        atlas.obsm["X_umap"] = flatten(backend, [np.asarray(atlas.obsm[basis], np.float32)], "neighbors", 0)[0]
    atlas.uns["umap"] = {"params": dict(UMAP_CURVE)}


def canek_reference(atlas, picture=False):
    atlas = atlas.copy()
    if atlas.obs["batch"].nunique() > 1:
        gpucorrect.canek(atlas, expression="none", device="cpu")
    elif picture:
        pca(processed := variable(atlas), 50)
        atlas.obsm["X_pca"] = processed.obsm["X_pca"]
    if picture:
        add_picture(atlas, "X_canek" if "X_canek" in atlas.obsm else "X_pca")
    return gpucorrect.Reference.from_adata(atlas, label_key="cell_type")


def canek(atlas, picture):
    reference = canek_reference(atlas, picture)
    return lambda query: reference.map(query, expression="none", device="cpu", copy=True).obs["canek_label"]


def symphony(atlas, picture):
    import symphonypy

    atlas = variable(atlas)
    sc.pp.scale(atlas, max_value=10)
    pca(atlas, 30)
    # Its route for an atlas with no Harmony result gives several times the errors, so one batch is split at random.
    if atlas.obs["batch"].nunique() == 1:
        atlas.obs["batch"] = (np.random.default_rng(0).random(atlas.n_obs) < 0.5).astype(str)
    symphonypy.pp.harmony_integrate(atlas, key="batch")
    if picture:
        sc.pp.neighbors(atlas, use_rep="X_pca_harmony")
        add_picture(atlas, "X_pca_harmony")

    def mapped(query):
        query = logged(query)
        symphonypy.tl.map_embedding(query, atlas, key="batch")
        symphonypy.tl.transfer_labels_kNN(query, atlas, "cell_type", 10, query_labels="label")
        if picture:
            symphonypy.tl.per_cell_confidence(query, atlas)
            symphonypy.tl.ingest(query, atlas)
        return query.obs["label"]

    return mapped


def ingest(atlas, picture):
    atlas = variable(atlas)
    pca(atlas, 50)
    sc.pp.neighbors(atlas)
    if picture:
        add_picture(atlas, "X_pca")

    def mapped(query):
        query = logged(query)[:, atlas.var_names].copy()
        sc.tl.ingest(query, atlas, obs="cell_type", embedding_method=["pca", "umap"] if picture else ["pca"])
        return query.obs["cell_type"]

    return mapped


METHODS = {"gpucorrect": canek, "symphonypy": symphony, "ingest": ingest}
