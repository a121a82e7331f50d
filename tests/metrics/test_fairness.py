"""Each method is judged against its own input, and by what it lost."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpucorrect
from gpucorrect import metrics


@pytest.fixture(scope="module")
def rivals():
    """Canek on its own PCA, and another method that only centres the batches of another PCA."""
    adata = gpucorrect.datasets.simulate(600, n_genes=300, n_types=3)
    gpucorrect.canek(adata, n_pcs=20, expression="none")
    values = np.log1p(adata.X.toarray())
    left, lengths, _ = np.linalg.svd((values - values.mean(0)) / (values.std(0) + 1e-3), full_matrices=False)
    adata.obsm["X_pca"] = pca = (left * lengths)[:, :20]
    adata.obsm["X_rival"] = pca - pd.DataFrame(pca).groupby(adata.obs["batch"].to_numpy()).transform("mean").to_numpy()
    return adata


@pytest.mark.parametrize("before", [None, "X_pca"])
def test_neighbours_are_kept_from_each_methods_own_input(rivals, before):
    table = metrics.compare(rivals, before=before, label_key="cell_type")
    assert table.loc["X_rival", "kept"] > 0.99
    assert table.loc["X_canek", "kept"] == metrics.compare(rivals, "canek").loc["X_canek", "kept"] > 0.7
    assert table.attrs["inputs"]["X_rival"] == "obsm['X_pca']"
    own = table.attrs["purity"][table.attrs["input_rows"]["X_rival"]]
    assert own == metrics.compare(rivals, [], before="X_pca", label_key="cell_type").attrs["purity"]["uncorrected"]


@pytest.mark.parametrize("options", [{"labels": "cell_type"}, {"batch_key": ["study", "batch"]}, {"strength": 2}])
def test_the_input_is_recovered_whatever_the_options(options):
    adata = gpucorrect.datasets.simulate(800, 4, n_genes=200, n_types=3)
    adata.obs["study"] = adata.obs["batch"].cat.codes // 2
    adata.obsm["X_pca"] = np.log1p(adata.X[:, np.argsort(-adata.X.getnnz(axis=0))[:12]].toarray())
    gpucorrect.canek(adata, basis="X_pca", expression="none", **options)
    pd.testing.assert_frame_equal(metrics.compare(adata), metrics.compare(adata, before="X_pca"), atol=2e-3)


def test_an_unknown_input_leaves_the_score_empty(rivals):
    adata = rivals.copy()
    adata.obsm["X_short"], adata.obsm["X_turned"] = adata.obsm["X_rival"][:, :8], adata.obsm["X_rival"][:, ::-1]
    assert metrics.compare(adata)["kept"][["X_short", "X_turned"]].tolist() == pytest.approx(
        [1, np.nan], 0.01, None, True
    )
    del adata.obsm["X_pca"]
    table = metrics.compare(adata, "rival")
    assert (np.isnan(table.loc["X_rival", "kept"]), table.attrs["inputs"]) == (True, {"X_rival": None})


def test_odd_columns_and_a_broken_pca_do_not_stop_the_scores(rivals):
    adata = rivals.copy()
    adata.obs = adata.obs.assign(group=[[1], [2]] * 300, status=pd.array([True, None, False] * 200), none=np.nan)
    adata.obsm["X_pca"][0] = np.nan
    assert list(metrics.compare(adata).attrs["design"]["X_rival"]) == ["status"]


def with_state(seed, n_batches=4, size=300):
    """Two types. In the odd batches, a third of the first has a state along dimension 1, and more of two genes."""
    rng, n_cells = np.random.default_rng(seed), n_batches * size
    batch, kind = np.repeat(np.arange(n_batches), size), rng.integers(2, size=n_cells)
    hit = (batch % 2 == 1) & (kind == 0) & (rng.random(n_cells) < 1 / 3)
    clean = rng.normal(size=(n_cells, 12)) + np.column_stack([12 * kind, 7 * hit]) @ np.eye(2, 12)
    rates = np.full((n_cells, 40), 3.0)
    rates[hit, :2], rates[hit, 2], rates[batch % 2 == 1, 3] = 15, 0.1, 30
    obs = pd.DataFrame({"batch": batch.astype(str), "type": np.array(["mono", "T"])[kind], "hit": hit}).rename(
        index=str
    )
    obsm = {"X_pca": clean + 2 * rng.normal(size=(n_batches, 12))[batch], "X_clean": clean}
    obsm["X_erased"] = clean - np.outer(7 * hit, np.eye(12)[1])
    adata = ad.AnnData(rng.poisson(rates).astype("f4"), obs=obs, obsm=obsm)
    adata.var_names = [f"g{gene}" for gene in range(40)]
    return adata


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_an_erased_state_is_named_with_its_cells_and_genes_and_a_clean_correction_is_not(seed):
    adata = with_state(seed)
    (row,) = metrics.lost_populations(adata, label_key="type", rng=seed).itertuples()
    assert (row.embedding, row.erased, row.label, row.other_label) == ("X_erased", True, "mono", "mono")
    assert sorted(row.batches) == ["1", "3"]
    hit = adata.obs["hit"]
    cells, others, higher = (row.cells, row.other_cells, row.higher)
    if hit[cells].mean() < 0.5:  # the smaller side comes first, which may be a part of the healthy cells
        cells, others, higher = others, cells, row.lower
    assert hit[cells].mean() > 0.95 > 0.05 > hit[others].mean()
    assert set(higher) == {"g0", "g1"}  # not g3, which the whole batch has


@pytest.mark.parametrize(("harmed", "found"), [(["1", "3", "5"], [False]), (["1"], [])])
def test_a_small_loss_counts_only_if_it_is_usual(harmed, found):
    adata = with_state(0, n_batches=6, size=600)
    moved = adata.obs["hit"] & adata.obs["batch"].isin(harmed)
    adata.obsm["X_worn"] = adata.obsm["X_clean"] - np.outer(3 * moved, np.eye(12)[1])
    assert metrics.lost_populations(adata, "worn")["erased"].tolist() == found


def test_losses_need_no_matrix_and_small_batches_give_none():
    adata = with_state(1)
    assert metrics.lost_populations(adata[:, :0])[["embedding", "higher"]].to_numpy().tolist() == [["X_erased", []]]
    assert metrics.lost_populations(adata[::10]).empty


def test_each_batch_and_design_column_has_its_own_mixing(blobs):
    adata = blobs(3000)
    number = np.arange(adata.n_obs) % 60
    adata.obs = adata.obs.assign(sample=number.astype(str), study=(number % 3).astype(str), barcode=adata.obs_names)
    adata.obs.loc[adata.obs_names[-25:], "sample"] = "tiny"
    adata.obsm["X_clean"][:, 0] += 30 * (number % 3)
    adata.obsm["X_clean"][-25:, 1] += 30
    table = metrics.compare(adata, batch_key=["study", "sample"], n_scored=100)
    assert table.loc["X_clean", "mixing"] > 0.9  # samples mix, though studies do not
    assert table.attrs["design"]["X_clean"]["study"] < 0.02
    by_batch = pd.Series(table.attrs["batches"]["X_clean"])
    assert by_batch.filter(like="tiny").max() < 0.7 < by_batch.filter(regex=r"\d$").min()
