"""Many batches, each paired with a few partners."""

import numpy as np
import pandas as pd
import pytest
from canek_helpers import corrected, dense, log_normalized, mixing, mixing_of, purity, simulated, uncorrected
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph, csr_matrix

import gpucorrect
from gpucorrect.backends.cpu import CpuBackend
from gpucorrect.methods.canek.joint.schedule import FEWEST_PARTNERS, plan
from gpucorrect.methods.canek.joint.tuning import Tuning
from gpucorrect.methods.design import Batch, Design
from gpucorrect.methods.variable_genes import ranking_groups


def run(adata, **options):
    return gpucorrect.canek(adata, device="cpu", copy=True, **options)


def many():
    return simulated(4000, n_batches=50, n_genes=400)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([False] * 5 + [True])), min_size=4, max_size=90))
def test_partners_link_each_level_and_no_two_levels(units):
    batches = [Batch(str(i), level, np.array([i]), i, fixed) for i, (level, fixed) in enumerate(units)]
    schedule = plan(Design(batches, len(batches)), 0, Tuning(links=0))
    (tails, slots), n = np.nonzero(schedule.is_link), len(batches)
    graph = csr_matrix((np.ones(len(tails)), (tails, schedule.partners[tails, slots])), (n, n))
    parts = csgraph.connected_components(graph, directed=False)[1]
    np.testing.assert_array_equal(parts[:, None] == parts, schedule.levels[:, None] == schedule.levels)
    assert graph.max() == 1
    assert schedule.partners.shape[1] <= FEWEST_PARTNERS
    anchored = np.isin(schedule.levels, schedule.levels[schedule.fixed])
    assert schedule.fixed[schedule.partners].any(axis=1)[anchored & ~schedule.fixed].all()


def test_many_batches_mix():
    adata = run(many())
    assert mixing_of(adata) > 0.95
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.97
    assert mixing(dense(adata.layers["canek"]), adata.obs["batch"], adata.obs["cell_type"]) > 0.9
    info, logged = adata.uns["canek"], log_normalized(adata.X)
    merges, clusters = info["merges"], info["clusters"]
    assert merges["cells"].tolist() == adata.obs["batch"].value_counts()[merges["batch"]].tolist()
    assert (clusters["parent"] < 0).groupby(clusters["merge"]).sum().tolist() == [1] * 50
    np.testing.assert_allclose(uncorrected(adata), (logged - info["pca"]["mean"]) @ info["pca"]["loadings"], atol=2e-3)


@pytest.mark.parametrize("change", ["order and names", "threads", "dense", "small chunks", "small tiles"])
def test_result_of_many_batches_does_not_depend_on(change, monkeypatch):
    adata, order = many(), np.arange(4000)
    expected = run(adata).obsm["X_canek"]
    if change == "order and names":
        order = np.random.default_rng(0).permutation(4000)
        adata = adata[order].copy()
        adata.obs["batch"] = [name[::-1] for name in adata.obs["batch"]]
    elif change == "threads":
        monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    elif change == "dense":
        adata.X = adata.X.toarray()
    elif change == "small chunks":
        monkeypatch.setattr(CpuBackend, "chunk_bytes", lambda _: 400_000)
    else:
        monkeypatch.setattr(CpuBackend, "tile_values", 5000)
    np.testing.assert_allclose(run(adata).obsm["X_canek"], expected[order], atol=1e-4)


def test_type_that_late_batches_bring_is_aligned_among_them():
    composition = ((2, 2, 2, 0),) * 19 + ((1, 1, 1, 2),) * 8
    adata = run(simulated(5000, composition=composition, n_genes=1000, type_batch_effect=0.3), expression="none")
    late = adata[adata.obs["cell_type"] == "type3"]
    assert mixing_of(late) > 0.97
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.98


@pytest.mark.parametrize("n_pieces", [10, 17, 27])
def test_small_batches_of_one_type_are_not_merged_with_those_of_another(public_data, n_pieces):
    adata = public_data("cell_lines")
    pieces = np.random.default_rng(0).integers(n_pieces, size=adata.n_obs)
    adata.obs["piece"] = pieces
    adata = run(adata, batch_key=["batch", "piece"], basis="X_pca")
    assert purity(adata.obsm["X_canek"], adata.obs["cell_type"]).min() > 0.99


def test_mild_effect_that_no_small_batch_proves_alone_is_removed():
    rng = np.random.default_rng(0)
    batches, types = np.repeat(np.arange(40), 50), rng.integers(3, size=2000)
    points = rng.normal(size=(2000, 30)) + 12 * np.eye(30)[types] + 2 * (batches % 2)[:, None] * np.eye(30)[5]
    values = corrected(points, batches).obsm["X_canek"][:, 5]
    assert abs(values[batches % 2 == 1].mean() - values[batches % 2 == 0].mean()) < 0.3


def test_random_split_into_many_batches_is_left_alone():
    adata = simulated(2000, n_genes=1000, n_batches=1)
    adata.obs["batch"] = np.random.default_rng(0).integers(25, size=2000)
    adata = run(adata)
    assert np.abs(dense(adata.layers["canek"]) - log_normalized(adata.X)).mean() < 0.005
    assert not adata.uns["canek"]["shifts"].any()


@given(st.lists(st.sampled_from([1, 19, 20, 700, 3000]), min_size=2, max_size=150))
def test_genes_are_ranked_in_whole_batches_of_useful_size(sizes):
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))
    groups = ranking_groups(Design([Batch("", "", own, 0, False) for own in rows], sum(sizes)))
    of_batches = pd.Series([np.unique(groups[own]).item() for own in rows])
    small = np.array(sizes) < 20
    assert of_batches[small].nunique() <= 1
    assert of_batches[~small & (of_batches >= 0)].is_unique
    assert np.bincount(groups[groups >= 0]).all()
    assert groups.max() + 1 >= min(48, (~small).sum() + small.any())
