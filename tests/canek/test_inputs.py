"""Input as users bring it gives the result that clean input gives."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from canek_helpers import dense, log_normalized, mixing_of, simulated
from hypothesis import given, settings
from hypothesis import strategies as st

import gpucorrect

flavors = pytest.mark.parametrize("flavor", ["calibrated", "paper"])


def layer_of(adata, **options):
    return dense(gpucorrect.canek(adata, copy=True, device="cpu", **options).layers["canek"])


@cache
def clean(flavor):
    return layer_of(simulated(), flavor=flavor)


def with_int64_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def unsorted(matrix):
    flipped = matrix[:, ::-1].sorted_indices()
    return sp.csr_matrix((flipped.data, matrix.shape[1] - 1 - flipped.indices, flipped.indptr), matrix.shape)


def in_halves(matrix):
    halves = np.column_stack([matrix.data // 2, matrix.data - matrix.data // 2]).ravel()
    return sp.csr_matrix((halves, np.repeat(matrix.indices, 2), 2 * matrix.indptr), matrix.shape)


def read_only(matrix):
    for array in (matrix.data, matrix.indices, matrix.indptr) if sp.issparse(matrix) else (matrix,):
        array.flags.writeable = False
    return matrix


FORMS = {
    "dense": dense,
    "fortran": lambda x: np.asfortranarray(dense(x)),
    "csc": lambda x: x.tocsc(),
    "csr_array": sp.csr_array,
    "int64 indices": with_int64_indices,
    "csc, int64 indices": lambda x: with_int64_indices(x.tocsc()),
    "unsorted": unsorted,
    "repeated entries": in_halves,
    "integer": lambda x: x.astype(np.int32),
    "uint16 dense": lambda x: dense(x).astype(np.uint16),
    "float16": lambda x: dense(x).astype(np.float16),
    "float64": lambda x: x.astype(np.float64),
    "read-only": read_only,
    "read-only dense": lambda x: read_only(dense(x)),
}


@flavors
@pytest.mark.parametrize("form", FORMS)
def test_storage_does_not_matter(flavor, form):
    adata = simulated()
    adata.X = FORMS[form](adata.X)
    gpucorrect.canek(adata, flavor=flavor, device="cpu")
    np.testing.assert_allclose(dense(adata.layers["canek"]), clean(flavor), atol=1e-4)
    np.testing.assert_array_equal(dense(adata.X), dense(simulated().X))


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_counts_tpm_and_log_agree(scale):
    adata = simulated()
    adata.X = log_normalized(adata.X) if scale == "log" else 100 * np.expm1(log_normalized(adata.X))
    gpucorrect.canek(adata, device="cpu")
    assert adata.uns["canek"]["input"]["scale"] == scale
    # Rounding can tip a near tie between neighbours, which deals the pools differently.
    before = log_normalized(simulated().X)
    assert (
        np.corrcoef((dense(adata.layers["canek"]) - before).ravel(), (clean("calibrated") - before).ravel())[0, 1]
        > 0.99
    )


def test_scaled_input_is_taken_as_it_is():
    adata = simulated()
    values = log_normalized(adata.X)
    adata.X = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    gpucorrect.canek(adata)
    assert not adata.uns["canek"]["input"]["normalized"]
    assert mixing_of(adata) > 0.85


@flavors
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), names=st.permutations(["x", "10", "a b"]))
def test_order_of_cells_and_names_of_batches_do_not_matter(flavor, seed, names):
    order = np.random.default_rng(seed).permutation(900)
    adata = simulated()[order].copy()
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(names).astype(str)
    np.testing.assert_allclose(layer_of(adata, flavor=flavor), clean(flavor)[order], atol=1e-4)


@flavors
def test_thread_count_does_not_matter(flavor, monkeypatch):
    layers = []
    for threads in "15":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        layers.append(layer_of(simulated(2500), flavor=flavor))
    np.testing.assert_array_equal(*layers)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda labels: labels.cat.codes,
        lambda labels: labels.cat.codes * 1.0,
        lambda labels: labels.cat.codes.astype("Int64"),
        lambda labels: labels.cat.add_categories(["unused"]),
        lambda labels: labels.astype("string"),
        lambda labels: pd.Timestamp("2020-01-01") + pd.to_timedelta(labels.cat.codes, "D"),
    ],
)
def test_kind_of_label_does_not_matter(relabel):
    adata = simulated()
    adata.obs["batch"] = relabel(adata.obs["batch"])
    np.testing.assert_array_equal(layer_of(adata), clean("calibrated"))


def test_several_columns_make_one_batch_for_each_combination():
    adata = simulated()
    adata.obs["first"], adata.obs["last"] = adata.obs["batch"] == "batch0", adata.obs["batch"] == "batch2"
    np.testing.assert_array_equal(layer_of(adata, batch_key=["first", "last"]), clean("calibrated"))
    gpucorrect.canek(adata, ["first", "last"], reference=(False, True))
    assert adata.uns["canek"]["reference"] == ["False_True"]


def test_cell_types_are_never_read():
    adata = simulated()
    adata.obs = adata.obs[["batch"]]
    np.testing.assert_array_equal(layer_of(adata), clean("calibrated"))


def test_view_gets_results_and_its_parent_does_not():
    parent = simulated()
    view = parent[:700]
    gpucorrect.canek(view, device="cpu")
    np.testing.assert_array_equal(dense(view.layers["canek"]), layer_of(parent[:700].copy()))
    assert "canek" not in parent.uns
    assert "X_canek" not in parent.obsm


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_duplicate_names():
    adata = simulated()
    adata.obs_names, adata.var_names = ["cell"] * 900, ["gene", "other"] * 150
    np.testing.assert_array_equal(layer_of(adata), clean("calibrated"))


@flavors
@pytest.mark.parametrize("size", [1, 2, 5, 25])
def test_tiny_batch(flavor, size):
    adata = simulated()
    tiny = (adata.obs["batch"] == "batch2").to_numpy()
    adata = adata[~tiny | (tiny.cumsum() <= size)].copy()
    for reference in (None, "batch2"):
        gpucorrect.canek(adata, flavor=flavor, reference=reference)
        assert np.isfinite(dense(adata.layers["canek"])).all()
        assert len(adata.uns["canek"]["order"]) == 3


@flavors
def test_empty_cells_constant_genes_and_duplicate_cells(flavor):
    adata = simulated()
    values = log_normalized(adata.X)
    values[:, 0], values[:, 1], values[:40], values[40:140] = 0, 1.5, 0, values[140]
    adata.X = sp.csr_matrix(values)
    gpucorrect.canek(adata, flavor=flavor)
    assert np.isfinite(dense(adata.layers["canek"])).all()
    np.testing.assert_allclose(dense(adata.layers["canek"])[:, 0], 0, atol=1e-4)
    assert mixing_of(adata[141:]) > (0.85 if flavor == "calibrated" else 0.3)


@flavors
@given(
    n_cells=st.integers(2, 70),
    n_genes=st.integers(1, 60),
    rate=st.sampled_from([0, 0.02, 1, 30]),
    seed=st.integers(0, 1000),
)
def test_any_small_matrix_gives_a_finite_result(flavor, n_cells, n_genes, rate, seed):
    rng = np.random.default_rng(seed)
    obs = pd.DataFrame({"batch": np.arange(n_cells) > rng.integers(n_cells - 1)}, index=np.arange(n_cells).astype(str))
    adata = ad.AnnData(rng.poisson(rate, (n_cells, n_genes)), obs=obs)
    gpucorrect.canek(adata, flavor=flavor, filter_pairs=bool(seed % 2))
    assert adata.obsm["X_canek"].shape == (n_cells, min(n_cells - 1, n_genes, 50))
    assert np.isfinite(adata.obsm["X_canek"]).all()
    assert np.isfinite(dense(adata.layers["canek"])).all()
