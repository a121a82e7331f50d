"""Moving, cutting and summarising blocks."""

import numpy as np
import pytest
import scipy.sparse as sp
from backends.samples import filled, forms, in_form, matrices, seeds, sizes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpucorrect.backends import device_of


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array, sp.csc_matrix, sp.coo_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8, np.bool_])
def test_sparse_input_becomes_float32_csr(backend, kind, dtype):
    matrix = np.random.default_rng(0).poisson(0.5, (9, 7)).astype(dtype)
    block = backend.asarray(kind(matrix))
    assert (block.format, block.dtype, device_of(block)) == ("csr", np.float32, backend.device)
    assert_array_equal(filled(backend, block), matrix)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", ">f4"])
def test_dense_input_keeps_its_type_and_comes_in_c_order(backend, dtype):
    matrix = np.arange(12, dtype=dtype).reshape(3, 4)
    for array in (matrix.T, matrix[:, ::2], backend.asarray(matrix).T):
        moved = backend.asarray(array)
        assert (moved.dtype.name, moved.flags.c_contiguous) == (matrix.dtype.name, True)
        assert_array_equal(backend.to_host(moved), backend.to_host(array))


@pytest.mark.parametrize("form", ["dense", "int32", "int64"])
def test_blocks_on_the_device_and_their_row_ranges_are_not_copied(backend, form):
    block = backend.asarray(in_form(np.ones((4, 3), np.float32), form))
    rows = backend.row_range(backend.asarray(block), slice(1, 3))
    (rows if form == "dense" else rows.data)[...] = 2
    assert_array_equal(filled(backend, block)[:, 0], [1, 2, 2, 1])


@given(matrices(), forms, st.data())
def test_row_ranges_stack_to_the_whole(backend, matrix, form, data):
    block = backend.asarray(in_form(matrix, form))
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(matrix)), max_size=3))), len(matrix)]
    parts = [backend.row_range(block, slice(*cuts[i : i + 2])) for i in range(len(cuts) - 1)]
    assert_array_equal(filled(backend, parts[-1]), matrix[cuts[-2] :])
    assert_array_equal(backend.to_host(backend.dense(backend.stack(parts))), matrix)


@given(matrices(), forms, seeds, st.booleans(), st.booleans())
def test_take(backend, matrix, form, seed, by_row, by_column):
    rng, (n, width) = np.random.default_rng(seed), matrix.shape
    rows = rng.integers(n, size=rng.integers(2 * n)) if by_row else None
    columns = rng.permutation(width)[: rng.integers(width + 1)] if by_column else None
    taken = backend.take(backend.asarray(in_form(matrix, form)), rows, columns)
    assert_array_equal(filled(backend, taken), matrix[rows if by_row else ...][:, columns if by_column else ...])


@given(matrices(), forms)
def test_row_summary(backend, matrix, form):
    summary = backend.row_summary(backend.asarray(in_form(matrix, form)))
    mixed = np.arange(1, matrix.shape[1] + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    hashes = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    assert [field.dtype for field in summary] == [np.float64, np.bool_, np.float32, np.bool_, np.uint32]
    assert_allclose(summary.total, matrix.sum(axis=1, dtype=np.float64), atol=1e-9)
    assert_array_equal(summary.negative, (matrix < 0).any(axis=1))
    assert_array_equal(summary.maximum, matrix.max(axis=1, initial=0))
    assert_array_equal(summary.fractional, (matrix % 1 != 0).any(axis=1))
    assert_array_equal(summary.pattern, ((matrix > 0) * hashes).sum(axis=1, dtype=np.uint32))


@pytest.mark.parametrize("form", ["dense", "int32"])
def test_row_summary_shows_nan_and_infinity(backend, form):
    matrix = np.ones((4, 70), np.float32)
    matrix[0, 69], matrix[1, 33], matrix[3, 0] = np.nan, np.inf, -np.inf
    total = backend.row_summary(backend.asarray(in_form(matrix, form))).total
    assert_array_equal(np.isfinite(total), [False, False, True, False])


@given(matrices(), forms, st.booleans(), st.sampled_from([None, "log1p", "expm1"]))
def test_rescale(backend, matrix, form, scaled, function):
    matrix, factors = np.abs(matrix), np.linspace(0, 2, len(matrix), dtype=np.float32)
    block = backend.asarray(in_form(matrix, form))
    result = backend.rescale(block, backend.asarray(factors) if scaled else None, function)
    expected = getattr(np, function or "positive")(matrix * factors[:, None] if scaled else matrix)
    assert_allclose(filled(backend, result), expected, rtol=1e-5)
    assert_array_equal(filled(backend, block), matrix)


@given(matrices(), forms, seeds, sizes, st.booleans())
def test_column_moments(backend, matrix, form, seed, n_groups, capped):
    rng = np.random.default_rng(seed)
    groups, ceiling = rng.integers(n_groups, size=len(matrix)), rng.random((n_groups, matrix.shape[1]), np.float32)
    block = backend.asarray(in_form(matrix, form))
    moments = backend.column_moments(block, groups, n_groups, backend.asarray(ceiling) if capped else None)
    values = (np.minimum(matrix, ceiling[groups]) if capped else matrix).astype(np.float64)
    member = np.arange(n_groups)[:, None] == groups
    expected = np.stack([member @ values, member @ values**2])
    assert_allclose(backend.to_host(moments), expected, atol=1e-9, strict=True)
    backend.column_moments(block, groups, n_groups, backend.asarray(ceiling) if capped else None, out=moments)
    assert_allclose(backend.to_host(moments), 2 * expected, atol=1e-9)
