"""Each step of a merge, on plain arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
from canek_helpers import log_normalized, simulated
from hypothesis import given
from hypothesis import strategies as st

import gpucorrect
from gpucorrect.backends import get_backend
from gpucorrect.backends.cpu import CpuBackend
from gpucorrect.matrix import open_matrix
from gpucorrect.methods.canek.calibration import geometric_median_shares
from gpucorrect.methods.canek.clusters import Clusters, absorbing_clusters
from gpucorrect.methods.canek.merge import merge
from gpucorrect.methods.canek.pairs import without_outliers
from gpucorrect.methods.canek.pools import deal_pools, pooled_medians
from gpucorrect.methods.canek.runs import Runs
from gpucorrect.methods.canek.settings import FLAVORS
from gpucorrect.methods.canek.sketch import sketch
from gpucorrect.methods.variable_genes import variable_genes

CPU = get_backend("cpu")
seeds = st.integers(0, 2**16)


def random_pairs(rng, n_query=40, n_reference=30):
    labels = np.sort(rng.integers(0, 4, n_query))
    return np.argwhere(rng.random((n_query, n_reference)) < 0.2 * rng.random((n_query, 1))), labels


@given(seeds)
def test_one_pair_per_pool_is_the_median_of_differences(seed):
    rng = np.random.default_rng(seed)
    (pairs, labels), cells = random_pairs(rng), rng.normal(size=(70, 5)).astype(np.float32)
    medians = pooled_medians(CPU, deal_pools(pairs, labels, 5, 30, None), cells)
    differences = cells[40 + pairs[:, 1]] - cells[pairs[:, 0]]
    for cluster, found in enumerate(medians):
        own = differences[labels[pairs[:, 0]] == cluster]
        np.testing.assert_allclose(found, np.median(own, axis=0) if len(own) else 0, atol=1e-6)


@given(seeds, st.integers(1, 9))
def test_pools_share_out_the_paired_cells_evenly(seed, n_pools):
    pairs, labels = random_pairs(np.random.default_rng(seed))
    pools = deal_pools(pairs, labels, 4, 30, n_pools)
    matrix = pools.matrix.toarray()
    queries = matrix[:, :40] != 0
    np.testing.assert_allclose(matrix[:, :40].sum(axis=1), -1, atol=1e-5)
    np.testing.assert_allclose(matrix[:, 40:].sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(queries.sum(axis=0), np.isin(np.arange(40), pairs[:, 0]))
    for cluster in range(4):
        own = queries[pools.offsets[cluster] : pools.offsets[cluster + 1]]
        assert not own[:, labels != cluster].any()
        assert len(own) == min(n_pools, own.sum())
        assert not len(own) or np.ptp(own.sum(axis=1)) <= 1


def test_pair_filter_drops_only_outliers_of_their_own_cluster():
    lengths = np.r_[np.linspace(1, 2, 20), 9, np.linspace(8, 10, 20)].astype(np.float32)
    labels, pairs = np.repeat([0, 1], [21, 20]), np.column_stack([np.arange(41), np.arange(41)])
    kept = without_outliers(CPU, np.zeros((41, 1), np.float32), lengths[:, None], pairs, labels)
    assert set(range(41)) - set(kept[:, 0]) == {20}


def test_thin_cluster_joins_its_nearest_on_the_tree():
    centers = np.array([[0], [1], [3], [10]], np.float32)
    clusters = Clusters(np.arange(4), centers, CPU.spanning_trees(centers, np.array([0, 4])), Runs.of([centers]))
    assert absorbing_clusters(CPU, clusters, np.array([True, False, False, True])).tolist() == [0, 0, 0, 1]
    assert absorbing_clusters(CPU, clusters, np.zeros(4, bool)).tolist() == [0, 0, 0, 0]


def test_geometric_median_ignores_an_outlier():
    vectors = np.r_[np.random.default_rng(0).normal(1, 0.05, (9, 3)), [[40, 0, 0]]]
    np.testing.assert_allclose(geometric_median_shares(vectors, np.ones(10)) @ vectors, 1, atol=0.2)


@given(seeds)
def test_sketch_keeps_a_population_of_one_in_a_thousand(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(20_000, 20)).astype(np.float32)
    points[:, 0] += 12 * rng.integers(0, 4, len(points))
    rare = rng.choice(len(points), 20, replace=False)
    points[rare, 1] += 12
    chosen = sketch(CPU, points, 1000)
    assert len(chosen) <= 1100
    assert len(set(chosen)) == len(chosen)
    assert np.isin(rare, chosen).sum() >= 15


@pytest.mark.parametrize("flavor", FLAVORS)
def test_merge_finds_a_shift_at_right_angles_to_the_biology(flavor):
    rng = np.random.default_rng(0)
    query, reference = rng.normal(size=(2, 600, 12)).astype(np.float32)
    for cells in (query, reference):
        cells[np.arange(600), np.arange(600) % 3] += 15
    query[:, 5] += 8
    found = merge(CPU, query, Runs.of([query]), reference, FLAVORS[flavor])
    moved = np.asarray(found.pairing.weights @ found.shifts).mean(axis=0)
    # One round of pairs sees only the facing sides of the clouds.
    assert moved[5] == pytest.approx(-8, abs=0.2 if flavor == "calibrated" else 3)
    np.testing.assert_allclose(np.delete(moved, 5), 0, atol=0.3)


def test_genes_variable_in_more_batches_come_first():
    rng = np.random.default_rng(0)
    codes, rates = np.repeat([0, 1, 2], 300), np.tile(rng.uniform(0.5, 5, 200), (900, 1))
    burst = np.where(rng.random((900, 30)) < 0.1, 4.0, 0.5)
    rates[:, :10] *= burst[:, :10]
    rates[codes == 0, 10:30] *= burst[codes == 0, 10:]
    rates[codes == 1, 30:40] *= 5  # differs between batches, but varies in none
    chosen = variable_genes(open_matrix(sp.csr_matrix(rng.poisson(rates)), CPU), codes, 30)
    assert set(range(10)) <= set(chosen)
    assert np.isin(np.arange(30, 40), chosen).sum() <= 4


@pytest.mark.parametrize("flavor", FLAVORS)
def test_small_chunks_give_the_same_correction(flavor, monkeypatch):
    whole = gpucorrect.canek(simulated(), flavor=flavor, copy=True, device="cpu")
    monkeypatch.setattr(CpuBackend, "chunk_bytes", lambda _: 100_000)
    adata = simulated()
    adata.X = adata.X.tocsc()
    gpucorrect.canek(adata, flavor=flavor, device="cpu")
    np.testing.assert_allclose(adata.layers["canek"], whole.layers["canek"], atol=1e-3)
    assert np.abs(whole.layers["canek"] - log_normalized(adata.X)).max() > 0.1
