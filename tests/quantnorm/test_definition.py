"""QuantNorm against a direct reading of its definition, and against the authors' R package."""

from itertools import product

import anndata as ad
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

import gpucorrect
from gpucorrect.methods.quantnorm import blocks, dissimilarity


def interpolated(values, reference):
    kept, out = values > 0, np.zeros_like(values)
    count = kept.sum()
    shares = (rankdata(values[kept]) - 1) / (count - 1) if count > 1 else np.full(count, 0.5)
    out[kept] = np.quantile(reference[reference > 0], shares)
    return out


def by_definition(x, batch, references, method, correlation, n_passes):
    """`references[b]` is the batch that batch b is corrected towards."""
    values = 1 - np.corrcoef(rankdata(x, axis=1) if correlation == "spearman" else x)
    values = (values + values.T) / 2 * (values > 1e-9)
    for _ in range(n_passes if method == "rowcol" else 1):
        before, values = values, values.copy()
        for a, b in product(references, references):
            if (a, b) == (references[a], references[b]):
                continue
            own, model = np.ix_(batch == a, batch == b), before[np.ix_(batch == references[a], batch == references[b])]
            if method == "vectorized":
                values[own] = interpolated(before[own], model)
            else:
                values[own] = sum(np.apply_along_axis(interpolated, axis, before[own], model) for axis in (0, 1)) / 2
    return values


def cells(sizes, seed, n_genes=30):
    rng = np.random.default_rng(seed)
    batch = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = rng.normal(size=(len(batch), n_genes)) + rng.normal(size=(len(sizes), n_genes))[batch]
    return ad.AnnData(x.astype(np.float32), obs={"batch": batch}), batch


@pytest.mark.parametrize("method", ["vectorized", "rowcol"])
@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.integers(0, 999), st.booleans())
def test_blocks_follow_the_definition(method, sizes, seed, duplicate):
    adata, batch = cells([9, *sizes], seed)
    if duplicate and method == "rowcol":  # in float32, a duplicate's ties may differ in the last bit
        adata.X[1] = adata.X[0]
    gpucorrect.quantnorm(adata, method=method, max_passes=1)
    expected = by_definition(adata.X, batch, dict.fromkeys(batch, 0), method, "pearson", 1)
    assert np.abs(adata.obsp["quantnorm"] - expected).mean() < (2e-3 if duplicate else 1e-5)
    assert_array_equal(adata.obsp["quantnorm"] == 0, expected == 0)
    assert_array_equal(adata.obsp["quantnorm"], adata.obsp["quantnorm"].T)


@pytest.mark.parametrize("method", ["vectorized", "rowcol"])
def test_levels_follow_their_references_in_any_chunk_size(method, monkeypatch):
    monkeypatch.setattr(blocks, "VALUES_PER_SORT", 70)
    monkeypatch.setattr(dissimilarity, "VALUES_PER_SORT", 70)
    adata, batch = cells([9, 4, 3, 8, 5], 0)
    adata.obs["condition"] = batch >= 3
    gpucorrect.quantnorm(adata, method=method, within="condition", max_passes=1)
    expected = by_definition(adata.X, batch, {0: 0, 1: 0, 2: 0, 3: 3, 4: 3}, method, "pearson", 1)
    assert_allclose(adata.obsp["quantnorm"], expected, atol=1e-5)
    assert adata.uns["quantnorm"]["reference"] == ["0", "3"]


def test_spearman_gives_tied_genes_their_mean_rank():
    adata, batch = cells([12, 7], 1, n_genes=400)
    adata.X = adata.X.round()
    gpucorrect.quantnorm(adata, correlation="spearman", max_passes=1)
    expected = by_definition(adata.X, batch, {0: 0, 1: 0}, "rowcol", "spearman", 1)
    assert_allclose(adata.obsp["quantnorm"], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["brain", "mesc_sub"])
@pytest.mark.parametrize(
    ("array", "options", "limit"),
    [
        ("vectorized", {"method": "vectorized"}, 1e-4),
        ("rowcol_one_pass", {"max_passes": 1}, 1e-8),
        ("rowcol", {}, 5e-3),
    ],
)
def test_it_matches_the_r_package(shared, public_data, name, array, options, limit):
    adata = public_data(name)
    adata.X = adata.X.log1p()
    gpucorrect.quantnorm(adata, **options)
    with np.load(shared / "expected" / f"quantnorm_{name}.npz") as expected:
        assert np.abs(adata.obsp["quantnorm"] - expected[array]).mean() < limit
