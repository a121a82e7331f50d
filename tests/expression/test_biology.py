"""The layer under scanpy's tools, and what it must not invent or erase."""

from dataclasses import replace
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from canek_helpers import dense, log_normalized, simulated
from numpy.testing import assert_allclose, assert_array_equal

import gpucorrect
from gpucorrect.methods.expression.tuning import TUNING

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning", "ignore::RuntimeWarning:scanpy")

UNEVEN = ((6, 2, 1, 1), (1, 6, 2, 1), (1, 1, 4, 4))


@cache
def result():
    """With the truth and the input as log values in layers of their own."""
    adata = simulated(2400, n_genes=600, truth=True, composition=UNEVEN)
    gpucorrect.canek(adata)
    for name, counts in {"truth": adata.layers["truth"], "input": adata.X}.items():
        adata.layers[name] = sp.csr_matrix(log_normalized(counts), dtype=np.float32)
    return adata


def as_x(layer):
    return ad.AnnData(result().layers[layer].copy(), obs=result().obs.copy(), var=result().var[[]])


def aggregated(layer, by, function):
    return sc.get.aggregate(result(), by, function, layer=layer).layers[function]


def test_dot_plots_show_no_marker_in_a_type_that_lacks_it():
    before, after = (
        sc.pl.DotPlot(result(), result().var_names, "cell_type", layer=layer).dot_size_df.to_numpy()
        for layer in ("input", "canek")
    )
    silent = (before.max(axis=0) > 0.3) & (before < 0.05)
    assert silent.sum() >= 10
    assert abs((after - before)[silent].mean()) < 0.01


def test_rank_tests_find_types_and_not_batches():
    def hits(layer):
        adata = as_x(layer)[result().obs["cell_type"] == "type1"].copy()
        sc.tl.rank_genes_groups(adata, "batch", groups=["batch0"], reference="batch1", method="wilcoxon")
        return (sc.get.rank_genes_groups_df(adata, "batch0")["pvals_adj"] < 0.05).sum()

    def markers(layer):
        sc.tl.rank_genes_groups(adata := as_x(layer), "cell_type", method="wilcoxon", n_genes=15)
        return set(map(tuple, sc.get.rank_genes_groups_df(adata, None)[["group", "names"]].to_numpy()))

    assert hits("input") > 100
    assert hits("canek") < 5
    assert len(markers("canek") & markers("truth")) >= max(len(markers("input") & markers("truth")), 54)


def test_gene_scores_come_nearer_the_truth():
    def scores(layer):
        sc.tl.score_genes(adata := as_x(layer), adata.var_names[:40])
        means = adata.obs.groupby(["cell_type", "batch"], observed=True)["score"].mean()
        return means - means.mean()

    assert (scores("canek") - scores("truth")).std() < 0.6 * (scores("input") - scores("truth")).std()


@pytest.mark.filterwarnings("ignore:The argument layer is deprecated")  # older scanpy has no other
def test_aggregated_profiles_and_fold_changes_come_nearer_the_truth():
    def error(layer, by):
        left = aggregated(layer, by, "mean") - aggregated("truth", by, "mean")
        return np.sqrt(left.var(axis=0).mean())

    assert error("canek", ["cell_type", "batch"]) < 0.45 * error("input", ["cell_type", "batch"])
    assert error("canek", "cell_type") < 0.65 * error("input", "cell_type")


def test_effects_of_single_types_are_removed():
    adata = simulated(2400, batch_effect=0.3, type_batch_effect=0.3)
    keys = [adata.obs[key].to_numpy() for key in ("cell_type", "batch")]
    before, after = (
        pd.DataFrame(values).groupby(keys).mean().groupby(level=0).std().to_numpy().mean()
        for values in (log_normalized(adata.X), dense(gpucorrect.canek(adata, copy=True).layers["canek"]))
    )
    assert after < 0.3 * before  # a correction of whole batches would leave 0.7


def test_a_type_of_one_batch_keeps_its_markers():
    adata = simulated(1600, composition=((4, 4, 4, 0), (4, 4, 4, 1)), truth=True)
    own, truth = (adata.obs["cell_type"] == "type3").to_numpy(), log_normalized(adata.layers["truth"])
    true, found = (
        values[own].mean(axis=0) - values[~own].mean(axis=0)
        for values in (truth, dense(gpucorrect.canek(adata, copy=True).layers["canek"]))
    )
    assert found @ true / (true @ true) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("expressing", [["batch0"], ["batch1", "batch4"], [f"batch{i}" for i in range(5)]])
def test_a_gene_that_a_batch_lacks_is_marked_and_never_created(expressing):
    adata = simulated(1800, n_batches=6)
    counts, on = adata.X.toarray(), adata.obs["batch"].isin(expressing).to_numpy()
    counts[:, 7] = np.random.default_rng(0).poisson(np.where(on, 2, 0.004))
    counts[~on, 8] = 0
    adata.X = sp.csr_matrix(log_normalized(counts), dtype=np.float32)
    gpucorrect.canek(adata)
    before, after, record = adata.X.toarray(), adata.layers["canek"].toarray(), adata.uns["canek"]["on_off"]
    assert_array_equal(after[~on, 7:9], before[~on, 7:9])
    assert after[on, 7].mean() == pytest.approx(before[on, 7].mean(), rel=0.05)
    assert adata.var["canek_on_off"].iloc[7]
    assert adata.var["canek_on_off"].sum() <= 2
    assert set(record["batches"][~record["off"][:, list(record["genes"]).index("gene7")]]) == set(expressing)


@pytest.mark.filterwarnings("ignore:The argument layer is deprecated")  # older scanpy has no other
def test_no_gene_appears_in_a_batch_that_never_showed_it():
    adata = gpucorrect.canek(simulated(1000, n_batches=20, depth=100), copy=True)
    before, after = (sc.get.aggregate(adata, "batch", "sum", layer=name).layers["sum"] for name in (None, "canek"))
    assert (before == 0).sum() > 100
    assert not after[before == 0].any()


def test_a_condition_that_within_protects_survives():
    adata = simulated(2000, n_batches=4, condition_effect=1.0, batch_effect=0.2)
    treated, effect = (adata.obs["condition"] == "treated").to_numpy(), adata.var["condition_effect"].to_numpy()
    before, after = (
        (values[treated].mean(axis=0) - values[~treated].mean(axis=0)) @ effect
        for values in (
            log_normalized(adata.X),
            dense(gpucorrect.canek(adata, within="condition", copy=True).layers["canek"]),
        )
    )
    assert after == pytest.approx(before, rel=0.1)


@pytest.mark.parametrize("reference", [None, "batch0"])
def test_genes_that_an_outer_join_filled_in_do_not_steer_the_rest(reference):
    whole = simulated(1500, n_genes=600)
    first, measured = (whole.obs["batch"] == "batch0").to_numpy(), np.random.default_rng(0).random(600) > 0.4
    joined = ad.concat([whole[first][:, measured], whole[~first]], join="outer")[whole.obs_names, whole.var_names]
    found = gpucorrect.canek(joined.copy(), reference=reference, copy=True)
    alone = gpucorrect.canek(whole[~first].copy(), copy=True)
    layer = found.layers["canek"].toarray()
    assert not layer[np.ix_(first, ~measured)].any()
    assert found.var["canek_on_off"][~measured].mean() > 0.95
    assert found.var["canek_on_off"][measured].mean() < 0.02
    difference = (layer[~first] - alone.layers["canek"].toarray())[:, ~measured].mean(axis=0)
    assert abs(difference.mean()) < 0.06
    if reference:  # it stays normalised to fewer genes, and so on a scale of its own
        return
    assert np.abs(difference).max() < 0.3
    means = pd.DataFrame(layer[:, measured]).groupby([whole.obs["cell_type"].to_numpy(), first]).mean()
    assert abs(means.groupby(level=0).diff().mean(axis=None)) < 0.1


def test_the_paper_flavor_leaves_filled_in_genes_alone():
    adata = simulated(600)
    largest = adata.obs["batch"] == adata.obs["batch"].value_counts().index[0]
    measured = np.argsort(np.argsort(-np.ravel(adata.X.sum(axis=0)))) % 4 > 0
    adata.X = sp.csr_matrix(adata.X.toarray() * (measured | ~largest.to_numpy()[:, None]))
    layer = gpucorrect.canek(adata, flavor="paper", copy=True).layers["canek"]
    common = ~measured & (np.ravel(adata.X.sum(axis=0)) > 50)
    assert_allclose(layer[:, common], log_normalized(adata.X)[:, common], atol=1e-5)


def test_sex_genes_of_real_donors(public_data):
    adata = gpucorrect.canek(public_data("velmeshev_nuclei"), copy=True)
    genes = ["XIST", "UTY", "USP9Y"]
    before, after = (
        pd.DataFrame(dense(values) > 0).groupby(adata.obs["batch"].to_numpy()).mean().to_numpy()
        for values in (adata[:, genes].X, adata[:, genes].layers["canek"])
    )
    assert adata.var.loc[genes, "canek_on_off"].all()
    assert after[before < 0.02].max() < 0.03
    assert after[before > 0.2].mean() > 0.9 * before[before > 0.2].mean()


def test_values_that_were_normalised_before_an_outer_join_keep_their_scale():
    whole = simulated(1500, n_genes=600)
    whole.X = sp.csr_matrix(log_normalized(whole.X), dtype=np.float32)
    first, measured = (whole.obs["batch"] == "batch0").to_numpy(), np.random.default_rng(0).random(600) > 0.4
    joined = ad.concat([whole[first][:, measured], whole[~first]], join="outer")[whole.obs_names, whole.var_names]
    totals = gpucorrect.canek(joined.copy(), copy=True).layers["canek"][:, measured].expm1().sum(axis=1)
    assert totals[first].mean() == pytest.approx(totals[~first].mean(), rel=0.04)
    assert totals.mean() == pytest.approx(whole.X[:, measured].expm1().sum(axis=1).mean(), rel=0.04)


def test_batches_that_were_normalised_to_different_totals_get_one():
    adata = simulated(batch_effect=0)
    factors = np.array([1, 0.7, 1.5])[adata.obs["batch"].cat.codes]
    adata.X = np.log1p(np.expm1(log_normalized(adata.X)) * factors[:, None])
    totals = np.expm1(gpucorrect.canek(adata, reference="batch0", copy=True).layers["canek"]).sum(axis=1)
    assert_allclose(pd.Series(totals).groupby(factors).mean(), 1e4, rtol=0.03)


def test_polishing_evens_out_mean_log_values_under_heavy_tails(monkeypatch):
    adata = simulated(600, n_batches=2)
    adata.X = log_normalized(adata.X.toarray() * np.random.default_rng(0).lognormal(0, 1.2, adata.shape))

    def gap():
        layer = pd.DataFrame(gpucorrect.canek(adata, copy=True).layers["canek"])
        means = layer.groupby([adata.obs[key].to_numpy() for key in ("cell_type", "batch")]).mean()
        return means.groupby(level=0).diff().abs().mean(axis=None)

    polished = gap()
    monkeypatch.setattr("gpucorrect.api.gene_model.TUNING", replace(TUNING, polish_rounds=0))
    assert polished < 0.9 * gap()


def test_empty_droplets_stay_as_they_are_and_steer_nothing():
    cells, rng = simulated(n_genes=2000), np.random.default_rng(0)
    soup = sp.csr_matrix(rng.poisson(5 * rng.dirichlet(np.full(2000, 0.05)), (5000, 2000)), dtype=np.float32)
    droplets = ad.AnnData(soup, obs=pd.DataFrame({"batch": "batch1"}, index=np.arange(5000).astype(str)), var=cells.var)
    alone, together = (gpucorrect.canek(one, copy=True) for one in (cells, ad.concat([cells, droplets])))
    assert_array_equal(together.layers["canek"][:900].toarray(), alone.layers["canek"].toarray())
    assert_allclose(together.layers["canek"][900:].toarray(), log_normalized(soup), atol=1e-5)
