import subprocess
import sys

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import gpucorrect
from gpucorrect.datasets import simulate
from gpucorrect.errors import InputError

METHODS = pytest.mark.parametrize("method", ["vectorized", "rowcol"])


@pytest.fixture
def adata():
    return simulate(60, 3, n_genes=80, n_types=2)


def run(adata, **options):
    return gpucorrect.quantnorm(adata, copy=True, **options).obsp["quantnorm"]


def uncorrected(adata):
    counts = adata.X.toarray()
    return 1 - np.corrcoef(np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4))


@pytest.mark.parametrize(("n_cells", "approach"), [(999, "rowcol"), (1000, "vectorized")])
def test_auto_follows_the_papers_rule(n_cells, approach):
    adata = simulate(n_cells, 2, n_genes=30)
    assert gpucorrect.quantnorm(adata, max_passes=1) is None
    assert adata.uns["quantnorm"]["approach"] == approach
    assert adata.obsp["quantnorm"].dtype == np.float32


def test_passes_stop_at_the_tolerance_or_the_limit(adata):
    gpucorrect.quantnorm(adata, tolerance=0.2)
    changes = adata.uns["quantnorm"]["changes"]
    assert changes[-1] <= 0.2 < changes[:-1].min()
    gpucorrect.quantnorm(adata, max_passes=2)
    assert_array_equal(adata.uns["quantnorm"]["changes"], changes[:2])


@METHODS
@pytest.mark.parametrize("reference", [["batch2"], ["batch0", "batch1"]])
def test_references_stay_and_the_rest_take_their_distribution(adata, method, reference):
    fixed, values = adata.obs["batch"].isin(reference).to_numpy(), run(adata, method=method, reference=reference)
    model = values[np.ix_(fixed, fixed)]
    assert_allclose(model, uncorrected(adata)[np.ix_(fixed, fixed)], atol=1e-5)
    assert values[np.ix_(fixed, ~fixed)].mean() == pytest.approx(model[model > 0].mean(), rel=0.03)


@METHODS
def test_order_and_names_play_no_part_even_with_equal_batches(adata, method):
    adata.obs["batch"] = np.tile(["a", "b", "c"], 20)
    order = np.random.default_rng(0).permutation(60)
    other = adata[order].copy()
    other.obs["batch"] = other.obs["batch"].map({"a": 3, "b": 2, "c": 1})
    assert_array_equal(run(other, method=method), run(adata, method=method)[np.ix_(order, order)])


@pytest.mark.parametrize(
    "convert", [sp.csc_matrix, lambda x: x.astype(np.int32), lambda x: da.from_array(x, chunks=(25, 30))]
)
def test_the_kind_of_array_plays_no_part(adata, convert):
    expected = run(adata)
    adata.X = convert(adata.X.toarray())
    assert_array_equal(run(adata), expected)


def test_genes_and_layer_can_be_chosen(adata):
    adata.layers["log"], mask = adata.X.log1p(), np.arange(80) % 2 == 0
    everything, expected = run(adata, layer="log"), run(adata[:, mask], layer="log")
    assert not np.allclose(everything, expected)
    adata.var["highly_variable"] = mask
    assert_array_equal(run(adata, layer="log"), expected)
    assert_array_equal(run(adata, layer="log", mask_var=None), everything)


@METHODS
@pytest.mark.parametrize("correlation", ["pearson", "spearman"])
def test_empty_constant_and_duplicate_cells_and_a_batch_of_one(adata, method, correlation):
    adata.X = adata.X.toarray()
    adata.X[0], adata.X[1], adata.X[2] = 0, 3, adata.X[3]
    adata.obs["batch"] = [*adata.obs["batch"][:-1], "alone"]
    values = run(adata, method=method, correlation=correlation)
    assert np.isfinite(values).all()
    assert values[2, 3] == 0
    assert (values == 0).sum() == 60 + 2


def test_results_survive_files_and_subsets(adata, tmp_path):
    gpucorrect.quantnorm(adata, ["batch"], key_added="q")
    adata.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    assert_array_equal(loaded[:9, :5].obsp["q"], adata.obsp["q"][:9, :9])
    assert loaded.uns["q"]["params"]["correlation"] == "pearson"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "row/column"}, "method must be one of"),
        ({"correlation": "kendall"}, "correlation must be one of"),
        ({"max_passes": 0}, "max_passes"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"batch_key": "Batch"}, "not a column"),
        ({"reference": "alone"}, "'alone' has no two cells that differ"),
    ],
)
def test_bad_options_are_named_and_change_nothing(adata, options, message):
    adata.obs["batch"] = [*adata.obs["batch"][:-1], "alone"]
    with pytest.raises(InputError, match=message):
        gpucorrect.quantnorm(adata, **options)
    assert not adata.obsp
    assert "quantnorm" not in adata.uns


def test_too_many_cells_are_refused_before_the_matrix_is_read():
    adata = ad.AnnData(np.full((10_001, 1), np.nan, np.float32), obs={"batch": np.arange(10_001) % 2})
    with pytest.raises(InputError, match=r"at most 10,000 cells, not 10,001. gpucorrect.scaeqn"):
        gpucorrect.quantnorm(adata)


def test_without_torch_quantnorm_runs_and_scaeqn_names_the_extra():
    script = (
        "import sys; sys.modules['torch'] = None; import gpucorrect;"
        "adata = gpucorrect.datasets.simulate(30, 2, n_genes=20);"
        "gpucorrect.quantnorm(adata); print(adata.obsp['quantnorm'].shape); gpucorrect.scaeqn(adata)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "(30, 30)"
    assert "gpucorrect[torch]" in result.stderr.splitlines()[-1]
