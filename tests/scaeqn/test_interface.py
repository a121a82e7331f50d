import logging

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gpucorrect
from gpucorrect.datasets import simulate
from gpucorrect.errors import InputError
from gpucorrect.methods.scaeqn import paper

FLAVORS = pytest.mark.parametrize("flavor", ["anchored", "paper"])


def run(adata, **options):
    return gpucorrect.scaeqn(adata, copy=True, **{"max_steps": 4, **options})


def logged(adata):
    counts = adata.X.toarray()
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)


def test_the_layer_covers_genes_outside_the_mask(adata):
    before = adata.X.copy()
    assert gpucorrect.scaeqn(adata, mask_var=np.arange(70) < 55, max_steps=4, reference="batch1") is None
    change, fixed = adata.layers["scaeqn"].toarray() - logged(adata), (adata.obs["batch"] == "batch1").to_numpy()
    assert np.abs(change[~fixed, 55:]).mean() > 0.1
    assert_allclose(change[fixed], 0, atol=1e-5)
    assert (before != adata.X).nnz == 0
    assert adata.obsm["X_scaeqn"].shape == (90, 30)
    assert adata.layers["scaeqn"].dtype == adata.obsm["X_scaeqn"].dtype == np.float32
    loss = adata.uns["scaeqn"]["loss"]
    assert_allclose(loss["total"], loss[["correlation", "reconstruction", "attraction"]].sum(axis=1), rtol=1e-5)
    assert len(loss) == 4


@pytest.mark.parametrize("within", [None, "half"])
def test_without_a_reference_all_batches_move(adata, within):
    adata.obs["half"] = np.arange(90) % 2
    result = run(adata, within=within, mask_var=np.arange(70) < 55)
    change = result.layers["scaeqn"].toarray() - logged(adata)
    assert pd.Series(np.abs(change).mean(axis=1)).groupby(adata.obs["batch"].to_numpy()).mean().min() > 0.05
    assert result.uns["scaeqn"]["reference"] == []


def test_lazy_and_absent_layers_give_the_dense_one(adata):
    dense, lazy, none = (run(adata, expression=mode) for mode in ("dense", "lazy", "none"))
    assert_array_equal(lazy.layers["scaeqn"].compute().toarray(), dense.layers["scaeqn"])
    assert "scaeqn" not in none.layers
    assert_array_equal(gpucorrect.corrected(none, ["gene7"], key="scaeqn"), dense.layers["scaeqn"][:, [7]])


def test_the_paper_flavor_stores_no_expression_and_clears_an_earlier_one(adata):
    result = run(run(adata), flavor="paper")
    assert list(result.obsm) == ["X_scaeqn"]
    assert result.obsm["X_scaeqn"].shape == (90, 12)
    assert "scaeqn" not in result.layers
    assert not result.varm


@FLAVORS
@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
def test_results_survive_files_and_subsets(adata, flavor, tmp_path):
    result = run(adata, batch_key=["batch"], flavor=flavor, key_added="ae")
    result.write_h5ad(tmp_path / "a.h5ad")
    result.write_zarr(tmp_path / "a.zarr")
    for loaded in ad.read_h5ad(tmp_path / "a.h5ad"), ad.read_zarr(tmp_path / "a.zarr"):
        pd.testing.assert_frame_equal(loaded.uns["ae"]["loss"], result.uns["ae"]["loss"], check_index_type=False)
        assert loaded.uns["ae"]["method"] == "scaeqn"
        if flavor == "anchored":
            assert_array_equal(
                gpucorrect.corrected(loaded[5:40, :9], key="ae"), result.layers["ae"][5:40, :9].toarray()
            )


@FLAVORS
def test_order_and_names_play_no_part(adata, flavor):
    order = np.random.default_rng(0).permutation(adata.n_obs)
    other = adata[order].copy()
    other.obs["batch"] = other.obs["batch"].astype(str).map({"batch0": 3, "batch1": 2, "batch2": 1})
    expected, result = run(adata, flavor=flavor), run(other, flavor=flavor)
    assert_array_equal(result.obsm["X_scaeqn"], expected.obsm["X_scaeqn"][order])
    if flavor == "anchored":
        assert_array_equal(result.layers["scaeqn"].toarray(), expected.layers["scaeqn"][order].toarray())


@FLAVORS
@pytest.mark.parametrize("kind", ["dense", "csc", "dask", "backed", "view"])
def test_the_kind_of_array_plays_no_part(adata, flavor, kind, tmp_path):
    expected = run(adata, flavor=flavor).obsm["X_scaeqn"]
    if kind == "backed":
        adata.write_h5ad(tmp_path / "a.h5ad")
        adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    elif kind == "view":
        adata = adata[:]
    else:
        dense = adata.X.toarray().astype(np.int32)
        dense.flags.writeable = False
        adata.X = {"dense": dense, "csc": sp.csc_matrix(dense), "dask": da.from_array(dense, chunks=(40, 30))}[kind]
    gpucorrect.scaeqn(adata, flavor=flavor, max_steps=4)
    assert_allclose(adata.obsm["X_scaeqn"], expected, atol=1e-5)


@FLAVORS
def test_the_callers_torch_state_plays_no_part_and_is_kept(adata, flavor):
    expected, threads = run(adata, flavor=flavor).obsm["X_scaeqn"], torch.get_num_threads()
    state = torch.get_rng_state()
    try:
        torch.set_num_threads(3)
        torch.set_default_dtype(torch.float64)
        with torch.inference_mode(), torch.autocast("cpu"):
            result = run(adata, flavor=flavor).obsm["X_scaeqn"]
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
    assert_array_equal(result, expected)
    assert torch.equal(torch.get_rng_state(), state)


@FLAVORS
def test_every_option_acts(adata, flavor):
    adata.layers["other"], adata.obs["half"] = adata.X.sqrt().ceil(), np.arange(90) % 2
    usual = run(adata, flavor=flavor)
    other = adata.obs["batch"].value_counts().index[-1]
    options = {"rng": 1, "learning_rate": 0.02, "max_steps": 9, "normalize": False, "layer": "other", "within": "half"}
    for name, value in {**options, "reference": other}.items():
        result = run(adata, flavor=flavor, **{name: value})
        assert not np.allclose(result.obsm["X_scaeqn"], usual.obsm["X_scaeqn"], atol=1e-4), name
    assert run(adata, flavor=flavor, n_latent=3).obsm["X_scaeqn"].shape == (90, 3)


def degenerate_inputs():
    rng = np.random.default_rng(0)
    counts, halves = rng.poisson(2, (257, 12)).astype(np.float32), np.arange(257) % 2
    awkward = counts.copy()
    awkward[0], awkward[1], awkward[2:6], awkward[:, 0] = 0, 5, awkward[6], 0
    return {
        "empty, constant and duplicate cells; one past a minibatch": (awkward, halves),
        "a batch of one cell": (counts[:30], np.arange(30) == 0),
        "more batches than are drawn at once": (counts, np.arange(257) % 80),
        "three cells": (counts[:3], halves[:3]),
        "scaled": (rng.normal(size=(40, 12)), halves[:40]),
        "two cells": (counts[:2], halves[:2]),
        "one gene": (counts[:40, :1], halves[:40]),
        "all zero": (0 * counts[:20], halves[:20]),
        "each batch one profile": (counts[halves[:20]], halves[:20]),
    }


@FLAVORS
@pytest.mark.parametrize("case", degenerate_inputs())
def test_degenerate_input_gives_finite_values_or_names_the_reference(case, flavor):
    x, batch = degenerate_inputs()[case]
    adata = ad.AnnData(x, obs={"batch": batch})
    if flavor == "paper" and case in ("two cells", "each batch one profile"):
        with pytest.raises(InputError, match="has no two cells that differ"):
            run(adata, flavor=flavor)
        return
    result = run(adata, flavor=flavor, max_steps=12)
    assert np.isfinite(result.obsm["X_scaeqn"]).all()
    assert np.isfinite(result.uns["scaeqn"]["loss"]).all(axis=None)
    assert flavor == "paper" or np.abs(result.layers["scaeqn"]).max() < 20


def test_a_one_cell_reference_and_a_level_with_one_batch(adata):
    adata.obs["batch"] = [*adata.obs["batch"][:-1], "alone"]
    adata.obs["level"] = adata.obs["batch"] == "batch0"
    result = run(adata, reference="alone", within="level")
    assert sorted(result.uns["scaeqn"]["reference"]) == ["alone", "batch0"]
    layer, fixed = result.layers["scaeqn"].toarray(), adata.obs["batch"].isin(["alone", "batch0"])
    assert_array_equal(np.isclose(layer, logged(adata), atol=1e-5).all(axis=1), fixed)
    assert np.isfinite(layer).all()


def test_the_stored_model_stays_bounded():
    result = run(simulate(1500, 150, n_genes=80), expression="none")
    assert result.uns["scaeqn"]["model"]["ratios"].shape == (150, 80)


def test_the_paper_flavor_keeps_the_first_weights_below_the_tolerance(adata, caplog):
    with caplog.at_level(logging.WARNING, "gpucorrect"):
        losses = run(adata, flavor="paper", max_steps=9, tolerance=0).uns["scaeqn"]["loss"]["total"]
    assert "stopped at max_steps=9" in caplog.text
    stopped = run(adata, flavor="paper", max_steps=9, tolerance=losses[3:5].mean())
    assert_array_equal(stopped.uns["scaeqn"]["loss"]["total"], losses[:5])
    assert_array_equal(stopped.obsm["X_scaeqn"], run(adata, flavor="paper", tolerance=0).obsm["X_scaeqn"])


def test_the_paper_flavor_trains_by_minibatches_on_many_cells(adata, monkeypatch):
    for name, value in {"MOST_FULL_BATCH_CELLS": 60, "SAMPLED_VALUES": 1, "MINIBATCH_CELLS": 32}.items():
        monkeypatch.setattr(paper, name, value)
    monkeypatch.setattr(paper, "normalized_dissimilarities", None)
    result = run(adata, flavor="paper", max_steps=120, tolerance=0)
    losses = result.uns["scaeqn"]["loss"]["total"]
    assert losses[-10:].mean() < losses[0] / 10
    assert result.obsm["X_scaeqn"].shape == (90, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flavor": "calibrated"}, "flavor must be one of 'anchored', 'paper'"),
        ({"flavor": "paper", "expression": "dense"}, "unrelated to the genes"),
        ({"tolerance": 0.1}, "stopping rule of flavor='paper'"),
        ({"n_latent": 0}, "n_latent"),
        ({"max_steps": 1.5}, "max_steps"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": "0.1"}, "learning_rate"),
        ({"batch_key": "Batch"}, "not a column"),
        ({"reference": "batch9"}, "batch9"),
    ],
)
def test_bad_options_are_named_and_change_nothing(adata, options, message):
    with pytest.raises(InputError, match=message):
        gpucorrect.scaeqn(adata, **options)
    assert not adata.obsm
    assert "scaeqn" not in adata.uns
