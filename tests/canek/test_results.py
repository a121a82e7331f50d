"""What `canek` writes, and that each option acts."""

import itertools
import logging
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from canek_helpers import dense, log_normalized, mixing_of, simulated, uncorrected
from sklearn.decomposition import PCA

import gpucorrect

flavors = pytest.mark.parametrize("flavor", ["calibrated", "paper"])


def run(adata=None, **options):
    return gpucorrect.canek(simulated() if adata is None else adata, copy=True, **options)


def layer_of(adata):
    return dense(adata.layers["canek"])


@flavors
def test_slots(flavor):
    adata, before = simulated(), simulated()
    assert gpucorrect.canek(adata, flavor=flavor) is None
    layer, weights, info = layer_of(adata), adata.obsm["canek_weights"], adata.uns["canek"]
    assert (layer.dtype, layer.shape, adata.obsm["X_canek"].shape) == (np.float32, adata.shape, (900, 50))
    np.testing.assert_array_equal(dense(adata.X), dense(before.X))
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    if flavor == "paper":
        np.testing.assert_allclose(layer, log_normalized(adata.X) + weights @ adata.varm["canek_vectors"].T, atol=1e-5)
    np.testing.assert_array_equal(layer, gpucorrect.corrected(adata))
    assert (info["params"]["flavor"], info["version"]) == (flavor, gpucorrect.__version__)
    assert info["order"] == [*info["reference"], *info["merges"]["batch"]]
    assert len(info["clusters"]) == weights.shape[1] == info["merges"]["clusters"].sum()
    assert (info["clusters"]["parent"] < 0).sum() == len(info["merges"]) == 3 - len(info["reference"])
    assert len(info["reference"]) == (flavor == "paper")


@flavors
def test_embedding_is_the_projection_of_the_input_plus_the_shifts(flavor):
    adata = run(flavor=flavor)
    pca = adata.uns["canek"]["pca"]
    np.testing.assert_allclose((log_normalized(adata.X) - pca["mean"]) @ pca["loadings"], uncorrected(adata), atol=2e-3)
    if flavor == "paper":
        np.testing.assert_allclose((layer_of(adata) - pca["mean"]) @ pca["loadings"], adata.obsm["X_canek"], atol=2e-3)


@pytest.mark.parametrize(
    ("flavor", "reference"),
    [("paper", None), *itertools.product(["calibrated", "paper"], ["batch2", ["batch0", "batch2"]])],
)
def test_reference_is_unchanged(flavor, reference):
    adata = simulated()
    adata.X = log_normalized(adata.X).astype(np.float32)
    gpucorrect.canek(adata, flavor=flavor, reference=reference)
    names = adata.uns["canek"]["reference"]
    fixed = adata.obs["batch"].isin(names).to_numpy()
    if reference is None:
        assert fixed.sum() == adata.obs["batch"].value_counts().max()
    else:
        assert sorted(names) == np.atleast_1d(reference).tolist()
    np.testing.assert_array_equal(layer_of(adata)[fixed], adata.X[fixed])
    np.testing.assert_allclose(np.asarray(adata.obsm["canek_weights"].sum(axis=1)).ravel(), ~fixed, atol=1e-5)


@flavors
@pytest.mark.parametrize(
    "option",
    [
        {"n_pcs": 20},
        {"n_neighbors": 10},
        {"fuzzy": False},
        {"filter_pairs": True},
        {"normalize": False},
        {"mask_var": np.arange(300) < 200},
    ],
    ids=lambda option: next(iter(option)),
)
def test_every_option_acts(flavor, option):
    plain, other = run(flavor=flavor), run(flavor=flavor, **option)
    assert np.abs(plain.obsm["X_canek"][:, :20] - other.obsm["X_canek"][:, :20]).max() > 1e-3
    if flavor == "paper" or "normalize" in option:  # otherwise only the embedding's clusters reach the genes
        assert np.abs(layer_of(plain) - layer_of(other)).max() > 1e-3


def test_one_seed_gives_one_result():
    first, again, other = (layer_of(run(rng=rng)) for rng in (1, 1, np.random.default_rng(1)))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-3


def test_without_fuzzy_each_cell_has_one_cluster():
    assert np.diff(run(fuzzy=False).obsm["canek_weights"].indptr).max() == 1


@flavors
def test_order_is_by_likeness_or_as_given(flavor):
    adata = simulated(1500, composition=((1, 1, 0, 0), (0, 1, 1, 1), (3, 3, 0, 0)), batch_effect=0.2)
    given = run(adata, flavor=flavor, hierarchical=False)
    first = (adata.obs["batch"] == "batch0").to_numpy()
    assert given.uns["canek"]["reference"] == ["batch0"]
    np.testing.assert_allclose(layer_of(given)[first], log_normalized(adata.X)[first], atol=1e-5)
    if flavor == "paper":
        assert run(adata, flavor=flavor).uns["canek"]["order"] == ["batch2", "batch0", "batch1"]
        assert given.uns["canek"]["order"] == ["batch0", "batch1", "batch2"]


@flavors
def test_basis_needs_no_matrix(flavor):
    full = simulated()
    full.obsm["X_pca"] = PCA(20, random_state=0).fit_transform(log_normalized(full.X))
    bare = run(ad.AnnData(obs=full.obs, obsm={"X_pca": full.obsm["X_pca"].copy()}), basis="X_pca", flavor=flavor)
    np.testing.assert_array_equal(bare.obsm["X_pca"], full.obsm["X_pca"])
    np.testing.assert_allclose(uncorrected(bare), full.obsm["X_pca"], atol=1e-4)
    assert mixing_of(bare) > mixing_of(bare, "X_pca") + 0.3
    assert "canek" not in bare.layers
    gpucorrect.canek(full, basis="X_pca", flavor=flavor)
    np.testing.assert_array_equal(full.obsm["X_canek"], bare.obsm["X_canek"])
    assert np.abs(layer_of(full) - log_normalized(full.X)).max() > 0.1


def test_layer_and_key_added():
    adata = simulated()
    adata.layers["counts"], adata.X = adata.X, np.zeros(adata.shape, np.float32)
    gpucorrect.canek(adata, layer="counts", key_added="mine", expression="none")
    assert not {"mine", "canek"} & set(adata.layers)
    np.testing.assert_array_equal(gpucorrect.corrected(adata, key="mine"), layer_of(run()))


def test_highly_variable_drives_the_pca_and_all_genes_are_corrected():
    adata = simulated()
    adata.var["highly_variable"] = np.arange(300) % 2 == 0
    gpucorrect.canek(adata)
    assert list(adata.uns["canek"]["pca"]["genes"]) == list(adata.var_names[::2])
    assert np.abs(layer_of(adata) - log_normalized(adata.X))[:, 1::2].mean() > 0.02
    assert len(run(adata, mask_var=None).uns["canek"]["pca"]["genes"]) == 300
    assert len(run(simulated(400, n_genes=2600)).uns["canek"]["pca"]["genes"]) == 2000


def test_normalising_is_logged_and_recorded(caplog):
    with caplog.at_level(logging.INFO, "gpucorrect"):
        assert run().uns["canek"]["input"]["normalized"]
    assert "Log-normalising" in caplog.text


def test_lazy_layer_equals_dense():
    np.testing.assert_array_equal(dense(run(expression="lazy").layers["canek"].compute()), layer_of(run()))


def test_copy_leaves_the_input_alone():
    adata = simulated()
    assert "X_canek" in run(adata).obsm
    assert "X_canek" not in adata.obsm
    assert "canek" not in adata.uns


def test_second_call_replaces_the_first():
    adata = run()
    first = adata.obsm["X_canek"]
    gpucorrect.canek(adata, expression="none")
    np.testing.assert_array_equal(adata.obsm["X_canek"], first)
    assert "canek" not in adata.layers


@flavors
@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_results_survive_saving_and_subsetting(flavor, kind, tmp_path):
    adata = simulated()
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(["a/b", "ü", "1"])
    gpucorrect.canek(adata, flavor=flavor)
    getattr(adata, f"write_{kind}")(tmp_path / f"out.{kind}")
    copies_strings = np.lib.NumpyVersion(np.__version__) >= "2.2.5"  # see docs/gpu.md
    again = (getattr(ad, f"read_{kind}") if copies_strings else gpucorrect.io.read_input)(tmp_path / f"out.{kind}")
    assert list(again.uns["canek"]["order"]) == adata.uns["canek"]["order"]
    np.testing.assert_array_equal(gpucorrect.corrected(again[::3, 5:40].copy()), layer_of(adata)[::3, 5:40])


def test_import_loads_nothing_heavy():
    code = (
        "import sys, anndata; before = set(sys.modules); import gpucorrect; gpucorrect.canek;"
        "print({'torch', 'cupy', 'dask', 'matplotlib'} & set(sys.modules) - before)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
