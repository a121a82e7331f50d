"""Projection, grouped sums, applying a correction, and PCA."""

import numpy as np
import pytest
from backends.samples import filled, forms, in_form, loose_weights, matrices, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def assert_close(backend, result, expected):
    assert_allclose(backend.to_host(result), expected.astype(np.float32), rtol=1e-4, atol=2e-4, strict=True)


@given(matrices(), forms, seeds, st.sampled_from([1, 31, 32, 50, 65]))
def test_project(backend, matrix, form, seed, n_out):
    loadings = np.random.default_rng(seed).standard_normal((n_out, matrix.shape[1]), np.float32)
    scores = backend.project(backend.asarray(in_form(matrix, form)), backend.asarray(loadings).T)
    assert_close(backend, scores, matrix.astype(np.float64) @ loadings.T)


@given(matrices(), forms, forms, seeds, sizes)
def test_grouped_sums(backend, matrix, form, groups_form, seed, n_groups):
    groups = loose_weights(np.random.default_rng(seed), n_groups, len(matrix), groups_form)
    expected, block = groups @ matrix.astype(np.float64), backend.asarray(in_form(matrix, form))
    sums = backend.grouped_sums(backend.asarray(groups), block)
    assert_close(backend, sums, expected)
    backend.grouped_sums(backend.asarray(groups), block, out=sums)
    assert_close(backend, sums, 2 * expected)


def test_grouped_sums_of_much_used_rows_do_not_depend_on_the_form(backend):
    rng = np.random.default_rng(0)
    matrix, groups = rng.poisson(1, (30, 130)).astype(np.float32), in_form(rng.random((40, 30), np.float32), "int32")
    sums = [backend.xp.ones((40, 130), np.float32) for _ in range(2)]
    for block, out in zip((matrix, in_form(matrix, "int32")), sums, strict=True):
        backend.grouped_sums(backend.asarray(groups), backend.asarray(block), out=out)
    assert_close(backend, sums[0], 1 + groups @ matrix.astype(np.float64))
    assert_array_equal(*map(backend.to_host, sums))


@given(matrices(), forms, forms, seeds, st.booleans())
def test_apply(backend, matrix, form, weights_form, seed, in_place):
    rng, (n, width) = np.random.default_rng(seed), matrix.shape
    weights, vectors = loose_weights(rng, n, 5, weights_form), rng.standard_normal((width, 5), np.float32)
    block, around = backend.asarray(in_form(matrix, form)), backend.xp.full((n + 2, width), 7, np.float32)
    out = around[1:-1] if in_place else None
    result = backend.apply(block, backend.asarray(weights), backend.asarray(vectors).T, out)
    assert_close(backend, out if in_place else result, matrix + weights @ vectors.T.astype(np.float64))
    untouched = np.diff(weights.indptr) == 0
    assert_array_equal(backend.to_host(result)[untouched], matrix[untouched])
    assert_array_equal(backend.to_host(around)[[0, -1]], 7)
    assert_array_equal(filled(backend, block), matrix)


def test_dense_and_sparse_input_give_the_same_bits(provider):
    rng = np.random.default_rng(0)
    matrix = (rng.random((90, 70), np.float32) * (rng.random((90, 70)) < 0.3)).astype(np.float32)
    weights, factors = provider.asarray(loose_weights(rng, 90, 90, "int32")), provider.asarray(matrix + 1)

    def results(form):
        block = provider.asarray(in_form(matrix, form))
        products = provider.project(block, factors.T), provider.grouped_sums(weights, block)
        return *products, provider.apply(block, weights, factors), *provider.pca(block, 5, 0)

    for dense, sparse in zip(results("dense"), results("int64"), strict=True):
        assert_array_equal(provider.to_host(dense), provider.to_host(sparse))


@pytest.mark.parametrize("form", ["dense", "int32"])
@pytest.mark.parametrize(
    ("n", "width", "n_components"), [(300, 400, 6), (200, 20, 20), (8, 500, 7), (30, 1, 1), (1, 4, 1)]
)
def test_pca(provider, form, n, width, n_components):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n, 8)) * np.linspace(3, 1, 8) @ rng.normal(size=(8, width))
    matrix = np.maximum(signal + rng.normal(size=(n, width)) - 3, 0).astype(np.float32)
    block = provider.asarray(in_form(matrix, form))
    mean, loadings, variance = map(provider.to_host, provider.pca(block, n_components, 0))
    centered = matrix - matrix.mean(axis=0, dtype=np.float64)
    expected = np.linalg.svd(centered, compute_uv=False)[:n_components] ** 2 / max(n - 1, 1)
    assert {mean.dtype, loadings.dtype, variance.dtype} == {np.dtype(np.float32)}
    assert_allclose(mean, matrix.mean(axis=0), atol=1e-5)
    assert_allclose(variance, expected, rtol=1e-3, atol=1e-5)
    assert_allclose(((centered @ loadings) ** 2).sum(axis=0) / max(n - 1, 1), expected, rtol=1e-3, atol=1e-5)
    assert_allclose(loadings.T @ loadings, np.eye(n_components), atol=1e-3)
    assert (loadings.max(axis=0) >= -loadings.min(axis=0)).all()
    assert_array_equal(filled(provider, block), matrix)


@pytest.mark.parametrize("n_distinct", [1, 3])
def test_pca_of_data_with_fewer_directions_than_asked_for(provider, n_distinct):
    matrix = np.tile(np.random.default_rng(0).poisson(1, (n_distinct, 300)).astype(np.float32), (20, 1))
    _, loadings, variance = map(provider.to_host, provider.pca(provider.asarray(matrix), 10, 0))
    assert loadings.shape == (300, 10)
    assert np.isfinite(loadings).all()
    assert variance.min() >= 0
    assert_allclose(variance.sum(), matrix.var(axis=0, ddof=1).sum(), rtol=1e-3, atol=1e-6)
