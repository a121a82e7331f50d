import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucorrect.datasets import simulate
from gpucorrect.datasets.molecules import assemble, draw_counts
from gpucorrect.errors import InputError


def log_profile(counts, cells):
    totals = np.asarray(counts[np.asarray(cells)].sum(axis=0)).ravel() + 1
    return np.log(totals / totals.sum())


@given(st.integers(1, 200), st.integers(1, 7), st.integers(1, 40), st.integers(1, 4), st.sampled_from([0, 3, 5000]))
def test_any_size_gives_canonical_counts(n_cells, n_batches, n_genes, n_types, depth):
    adata = simulate(n_cells, n_batches, n_genes=n_genes, n_types=n_types, depth=depth)
    assert adata.shape == (n_cells, n_genes)
    assert (adata.X.format, adata.X.dtype, adata.X.has_canonical_format) == ("csr", np.float32, True)
    assert (adata.X.data >= 1).all()
    assert (adata.X.data % 1 == 0).all()
    assert adata.obs["batch"].value_counts().min() > 0


def test_counts_are_poisson_with_the_given_means():
    rng = np.random.default_rng(0)
    observed, clean = rng.dirichlet(np.ones(12), (2, 3))
    molecules, n = np.array([10.0, 60.0, 30.0]), 20_000
    outputs = draw_counts(np.arange(n), np.tile(molecules, (n, 1)), observed, clean, 2, rng)
    for parts, shares in zip(outputs, (observed, clean), strict=True):
        counts, mean = assemble(parts, (n, 12)).toarray(), molecules @ shares
        assert (np.abs(counts.mean(axis=0) - mean) < 4 * np.sqrt(mean / n)).all()
        np.testing.assert_allclose(counts.var(axis=0), mean, rtol=0.06)


def test_the_seed_alone_sets_the_result(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    first = simulate(400, n_genes=100, rng=3)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    assert (simulate(400, n_genes=100, rng=3, truth=True).X != first.X).nnz == 0
    assert (simulate(400, n_genes=100, rng=4).X != first.X).nnz > 0


def test_composition_is_followed_and_batches_are_interleaved():
    composition = [[500, 300, 0], [100, 0, 2], [49, 49, 0]]
    obs = simulate(1000, n_genes=20, composition=composition).obs
    assert pd.crosstab(obs["batch"], obs["cell_type"]).to_numpy().tolist() == composition
    assert (np.diff(obs["batch"].cat.codes) != 0).sum() > 200


def test_depth_for_each_batch():
    adata = simulate(600, 2, n_genes=100, depth=[200, 3000])
    totals = pd.Series(np.asarray(adata.X.sum(axis=1)).ravel()).groupby(adata.obs["batch"].to_numpy()).median()
    np.testing.assert_allclose(totals, [200, 3000], rtol=0.1)


def test_truth_differs_by_the_batch_effect_alone():
    clean = simulate(300, n_genes=100, batch_effect=0, truth=True)
    assert (clean.layers["truth"] != clean.X).nnz == 0
    adata = simulate(2000, 2, n_genes=100, n_types=1, batch_effect=0.5, type_batch_effect=0, truth=True)
    first = adata.obs["batch"] == "batch0"
    observed, truth = (np.std(log_profile(x, first) - log_profile(x, ~first)) for x in (adata.X, adata.layers["truth"]))
    assert observed == pytest.approx(0.5 * np.sqrt(2), rel=0.2)
    assert truth < 0.1


def test_type_batch_effect_differs_between_types():
    adata = simulate(3000, 1, n_genes=200, n_types=2, batch_effect=0, type_batch_effect=0.5, truth=True)
    types = [adata.obs["cell_type"] == name for name in ("type0", "type1")]
    effects = [log_profile(adata.X, cells) - log_profile(adata.layers["truth"], cells) for cells in types]
    assert np.std(effects[0]) == pytest.approx(0.5, rel=0.2)
    assert abs(np.corrcoef(effects)[0, 1]) < 0.25


def test_condition_effect_is_the_recorded_one():
    adata = simulate(2000, 2, n_genes=300, n_types=1, condition_effect=1.0, treated=0.5, depth=3000)
    treated = adata.obs["condition"] == "treated"
    change = log_profile(adata.X, treated) - log_profile(adata.X, ~treated)
    assert np.corrcoef(change, adata.var["condition_effect"])[0, 1] > 0.9
    obs = simulate(200, 4, n_genes=10, condition_effect=1.0).obs
    assert set(obs["batch"][obs["condition"] == "treated"]) == {"batch1", "batch3"}


def test_a_path_leads_away_from_its_start():
    adata = simulate(800, 1, n_genes=300, n_types=2, paths=[(0, 1)])
    on_path = (adata.obs["cell_type"] == "type1").to_numpy()
    shares = adata.X.toarray() / np.asarray(adata.X.sum(axis=1))
    progress = shares[on_path] @ (shares[on_path].mean(axis=0) - shares[~on_path].mean(axis=0))
    assert np.corrcoef(progress, adata.obs["position"][on_path])[0, 1] > 0.8
    assert adata.obs["position"][~on_path].isna().all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_cells": 0}, "n_cells"),
        ({"depth": [1, 2]}, "each of the 3 batches"),
        ({"batch_effect": -1}, "not negative"),
        ({"composition": [1, 2]}, "batches x types"),
        ({"composition": [[1, 2], [3]]}, "composition"),
        ({"paths": [(0, 6)]}, "from 0 to 5"),
        ({"treated": 2}, "at most 1"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**options)
