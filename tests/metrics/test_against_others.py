"""Each metric beside an outside implementation."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, hmean
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.neighbors import NearestNeighbors

from gpucorrect import metrics


@pytest.fixture(scope="module")
def adata(blobs):
    return blobs(shift=0.3)


@pytest.fixture(scope="module")
def row(adata):
    return metrics.compare(adata, label_key="type").loc["uncorrected"]


@pytest.fixture(scope="module")
def scib():
    """Without the approximate searches, which are not used here and take a minute to compile on import."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("pynndescent", "umap.umap_"):
            patch.setitem(sys.modules, name, Mock())
        return pytest.importorskip("scib_metrics")


def graph(scib, points, k):
    distances, rows = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(points)
    return scib.nearest_neighbors.NeighborsResults(rows, distances)


def others(points, k):
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)


def test_kbet_matches_scib_metrics(scib, adata, row):
    rates = [scib.kbet(graph(scib, adata.obsm["X_pca"], k), adata.obs["batch"].to_numpy())[0] for k in (20, 75)]
    assert 0.1 < rates[1] < 0.9
    assert metrics.kbet(adata, "X_pca", n_neighbors=20) == pytest.approx(rates[0], abs=0.002)
    assert metrics.kbet(adata, "X_pca", n_neighbors=[20, 75]) == pytest.approx(np.mean(rates), abs=0.002)
    assert row["kbet"] == metrics.kbet(adata, "X_pca") == pytest.approx(rates[1], abs=0.002)


def test_kbet_within_labels_matches_scipy(adata, row):
    accepted = []
    for members in adata.obs.groupby("type").indices.values():
        points, batches = adata.obsm["X_pca"][members], adata.obs["batch"].factorize()[0][members]
        found = batches[np.c_[np.arange(len(points)), others(points, 24)]]
        counts = (found[:, :, None] == np.arange(3)).sum(axis=1)
        accepted += list(chisquare(counts, 25 * np.bincount(batches) / len(batches), axis=1).pvalue >= 0.1)
    found = metrics.kbet(adata, "X_pca", label_key="type", n_neighbors=25, alpha=0.1)
    assert found == pytest.approx(np.mean(accepted), abs=0.002)
    assert row["kbet_within"] == metrics.kbet(adata, "X_pca", label_key="type")


def test_lisi_and_its_f1_match_scib_metrics(scib, adata, row):
    near, batches, labels = graph(scib, adata.obsm["X_pca"], 90), adata.obs["batch"], adata.obs["type"]
    assert row["ilisi"] == pytest.approx(scib.ilisi_knn(near, batches, scale=False), rel=1e-3)
    assert row["clisi"] == pytest.approx(scib.clisi_knn(near, labels, scale=False), rel=1e-3)
    expected = hmean([scib.ilisi_knn(near, batches), scib.clisi_knn(near, labels)])
    assert row["f1_lisi"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("key", "perplexity"), [("batch", 30), ("type", 30), ("type", 7)])
def test_lisi_matches_harmonypy(adata, key, perplexity):
    expected = pytest.importorskip("harmonypy").compute_lisi(adata.obsm["X_pca"], adata.obs, [key], perplexity)
    assert metrics.lisi(adata, "X_pca", key, perplexity=perplexity) == pytest.approx(np.median(expected), rel=1e-3)


def test_silhouettes_and_their_f1_match_scikit_learn(adata, row):
    batch, label = (silhouette_score(adata.obsm["X_pca"], adata.obs[key]) for key in ("batch", "type"))
    assert [row["batch_silhouette"], row["label_silhouette"]] == pytest.approx([batch, label], abs=1e-4)
    assert row["f1_silhouette"] == pytest.approx(hmean([1 - (batch + 1) / 2, (label + 1) / 2]), abs=1e-4)


@given(st.integers(0, 99), st.integers(8, 120), st.integers(1, 6), st.sampled_from([0, 1e3]))
def test_silhouette_of_odd_shapes_matches_scikit_learn(blobs, seed, n_cells, n_dims, offset):
    adata = blobs(n_cells, seed=seed)
    adata.obs["odd"] = ["alone", *np.resize(["a", "b"], n_cells - 1)]
    adata.obsm["X"] = adata.obsm["X_pca"][:, :n_dims] + offset
    expected = silhouette_score(adata.obsm["X"], adata.obs["odd"])
    assert metrics.silhouette(adata, "X", "odd") == pytest.approx(expected, abs=2e-3)


def test_kmeans_ari_and_its_f1_match_scikit_learn(adata, row):
    runs = [KMeans(4, n_init=1, random_state=seed).fit_predict(adata.obsm["X_pca"]) for seed in range(60)]
    batch, label = (np.mean([adjusted_rand_score(adata.obs[key], run) for run in runs]) for key in ("batch", "type"))
    assert 0.5 < label < 0.98
    assert metrics.kmeans_ari(adata, "X_pca", "type", n_runs=60) == pytest.approx(label, abs=0.04)
    assert row["label_ari"] == metrics.kmeans_ari(adata, "X_pca", "type")
    assert row["batch_ari"] == pytest.approx(batch, abs=0.01)
    assert row["f1_ari"] == pytest.approx(hmean([min(1 - row["batch_ari"], 1), row["label_ari"]]))


def test_shares_match_scikit_learn_neighbors(adata):
    table = metrics.compare(adata, label_key="type")
    labels, before, after = adata.obs["type"].to_numpy(), adata.obsm["X_pca"], adata.obsm["X_clean"]
    same = (labels[others(after, 15)] == labels[:, None]).mean(axis=1)
    assert table.loc["X_clean", "purity"] == pytest.approx(np.mean([same[labels == t].mean() for t in set(labels)]))

    adata = adata.copy()
    adata.obsm["X_clean"] = after = after * np.repeat([1, 0.01], 4)
    kept = [
        len(set(a) & set(b)) / 15
        for members in adata.obs.groupby("batch").indices.values()
        for a, b in zip(others(before[members], 15), others(after[members], 15), strict=True)
    ]
    table = metrics.compare(adata)
    assert table["kept"].tolist() == pytest.approx([1, np.mean(kept)], abs=1e-3)
    batches = adata.obs["batch"].to_numpy()
    chance = (batches[:, None] != batches).sum() / (len(batches) * (len(batches) - 1))
    assert table["mixing"].iloc[0] == pytest.approx((batches[others(before, 15)] != batches[:, None]).mean() / chance)
