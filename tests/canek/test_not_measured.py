"""Empty droplets, and genes that an outer join filled with zeros, steer no real cell."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from canek_helpers import log_normalized, mixing_of, purity, simulated

import gpucorrect
from gpucorrect.api.batches import read_batches
from gpucorrect.backends import get_backend


def unfiltered(cells, n_droplets=6000):
    """Ambient molecules, from none to a few dozen in a droplet."""
    rng, ambient = np.random.default_rng(0), np.asarray(cells.X.sum(axis=0), float).ravel()
    depths = rng.choice([0, 1, 2, 5, 20], n_droplets)
    genes = rng.choice(cells.n_vars, depths.sum(), p=ambient / ambient.sum())
    droplets = sp.csr_matrix(
        (np.ones(len(genes)), (np.arange(n_droplets).repeat(depths), genes)), (n_droplets, cells.n_vars)
    )
    batches = np.append(cells.obs["batch"], rng.choice(cells.obs["batch"].unique(), n_droplets))
    obs = pd.DataFrame({"batch": batches}, map(str, range(len(batches))))
    return ad.AnnData(sp.vstack([cells.X, droplets], "csr", np.float32), obs=obs, var=cells.var)


@pytest.mark.parametrize(("flavor", "logged"), [("calibrated", False), ("calibrated", True), ("paper", False)])
def test_empty_droplets_do_not_change_the_embedding_of_the_cells(flavor, logged):
    cells = simulated(600, n_genes=9000, depth=3000)
    raw = unfiltered(cells, 1500)
    for adata in (cells, raw):
        adata.X = sp.csr_matrix(log_normalized(adata.X), dtype=np.float32) if logged else adata.X
        gpucorrect.canek(adata, flavor=flavor, expression="none", device="cpu")
    assert list(raw.uns["canek"]["pca"]["genes"]) == list(cells.uns["canek"]["pca"]["genes"])
    np.testing.assert_allclose(raw.obsm["X_canek"][:600], cells.obsm["X_canek"], atol=0.02)
    assert np.isfinite(raw.obsm["X_canek"]).all()
    assert raw.uns["canek"]["clusters"]["cells"].sum() == round(raw.obsm["canek_weights"].sum())


@pytest.mark.parametrize(("n_genes", "depths"), [(20_000, (300, 8000)), (2000, (80, 9000)), (300, (25, 400))])
def test_shallow_cells_beside_deep_ones_are_no_empty_droplets(n_genes, depths):
    totals = np.repeat(depths, [900, 100]) * np.random.default_rng(0).lognormal(0, 0.3, 1000)
    matrix = sp.csr_matrix((totals, np.zeros(1000, int), np.arange(1001)), (1000, n_genes), np.float32)
    adata = ad.AnnData(matrix, obs=pd.DataFrame({"batch": np.arange(1000) % 2}, map(str, range(1000))))
    assert read_batches(adata, "batch").design(get_backend("cpu").row_summary(matrix), 0).informative().all()


@pytest.mark.parametrize("options", [{}, {"mask_var": None}, {"mask_var": np.arange(3000) % 2 == 0}])
def test_genes_that_an_outer_join_filled_in_stay_out_of_the_pca(options):
    adata = simulated(1200, n_genes=3000, depth=2000)
    measured, first = np.random.default_rng(0).random(3000) > 0.4, (adata.obs["batch"] == "batch0").to_numpy()
    adata.X = sp.csr_matrix(adata.X.toarray() * (measured | ~first[:, None]))
    gpucorrect.canek(adata, expression="none", **options)
    used = adata.var_names.isin(adata.uns["canek"]["pca"]["genes"])
    assert adata.X[:, used & ~measured].sum() < 0.01 * adata.X[:, used].sum()
    assert mixing_of(adata) > 0.9
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.98


def test_markers_of_types_that_a_batch_lacks_stay_in_the_pca(public_data):
    adata = public_data("baron_mouse")
    first = adata.obs["batch"] == "mouse1"
    adata = adata[np.where(first, adata.obs["cell_type"] == "ductal", adata.obs["cell_type"] == "beta")].copy()
    gpucorrect.canek(adata, mask_var=None, expression="none")
    assert len(adata.uns["canek"]["pca"]["genes"]) == adata.n_vars
