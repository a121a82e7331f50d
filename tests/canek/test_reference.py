"""Mapping new batches onto a frozen atlas."""

import zipfile
from functools import cache
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from canek_helpers import dense, log_normalized, mixing, simulated

import gpucorrect
from gpucorrect import Reference
from gpucorrect.errors import InputError


def everything():
    return simulated(3200, n_batches=4, n_genes=800, n_types=5)


@cache
def atlas(without=""):
    adata = everything()
    adata = adata[(adata.obs["batch"] != "batch3") & (adata.obs["cell_type"] != without)].copy()
    gpucorrect.canek(adata)
    return adata


@cache
def reference(without=""):
    return Reference.from_adata(atlas(without), label_key="cell_type")


def query():
    adata = everything()
    return adata[adata.obs["batch"] == "batch3"].copy()


def mixing_with_atlas(mapped):
    points = np.concatenate([atlas().obsm["X_canek"], mapped.obsm["X_canek"]])
    types = np.concatenate([atlas().obs["cell_type"], mapped.obs["cell_type"]])
    return mixing(points, np.arange(len(points)) < atlas().n_obs, types)


def test_left_out_batch_mixes_as_in_joint_integration():
    joint = gpucorrect.canek(everything(), copy=True)
    together = mixing(joint.obsm["X_canek"], joint.obs["batch"] == "batch3", joint.obs["cell_type"])
    assert mixing_with_atlas(reference().map(query(), copy=True)) > together - 0.05


def test_expression_moves_onto_the_atlas():
    mapped = reference().map(query(), copy=True)

    def distance(values):
        ours = pd.DataFrame(values).groupby(mapped.obs["cell_type"].to_numpy()).mean()
        theirs = pd.DataFrame(dense(atlas().layers["canek"])).groupby(atlas().obs["cell_type"].to_numpy()).mean()
        return np.linalg.norm(ours - theirs)

    assert distance(dense(mapped.layers["canek"])) < 0.5 * distance(log_normalized(mapped.X))
    np.testing.assert_array_equal(gpucorrect.corrected(mapped), dense(mapped.layers["canek"]))


def test_labels_are_right_and_confidence_is_low_for_a_type_that_the_atlas_lacks():
    obs = reference("type2").map(query(), batch_key=None, copy=True).obs
    novel = obs["cell_type"] == "type2"
    assert (obs["canek_label"].astype(str) == obs["cell_type"].astype(str))[~novel].mean() > 0.98
    assert obs["canek_confidence"][~novel].median() > 0.9
    assert obs["canek_confidence"][novel].quantile(0.9) < 0.3


def test_genes_are_matched_by_name():
    order = np.random.default_rng(0).permutation(800)
    plain, shuffled = (reference().map(adata, copy=True) for adata in (query(), query()[:, order].copy()))
    np.testing.assert_allclose(dense(shuffled.layers["canek"]), dense(plain.layers["canek"])[:, order], atol=1e-2)


def test_missing_and_unknown_genes():
    adata = query()
    adata.var_names = [f"new{i}" if i % 4 == 0 else name for i, name in enumerate(adata.var_names)]
    reference().map(adata)
    assert adata.var["canek_corrected"].tolist() == [i % 4 > 0 for i in range(800)]
    np.testing.assert_allclose(dense(adata.layers["canek"])[:, ::4], log_normalized(adata.X)[:, ::4], atol=1e-5)
    assert mixing_with_atlas(adata) > 0.8


def test_too_few_genes_match():
    adata = query()
    adata.var_names = adata.var_names.str.upper()
    with pytest.raises(InputError, match=r"Only 0 of the 800 genes.*'gene0'.*'GENE0'"):
        reference().map(adata)
    assert "canek" not in adata.uns


@pytest.mark.parametrize("n_cells", [1, 3, 30])
def test_tiny_query(n_cells):
    mapped = reference().map(query()[:n_cells].copy(), copy=True)
    assert np.isfinite(dense(mapped.layers["canek"])).all()
    assert mapped.obs["canek_confidence"].between(0, 1).all()


@pytest.mark.parametrize("label_key", [None, "cell_type"])
def test_saved_reference_gives_the_same_result_and_holds_no_pickle(label_key, tmp_path):
    frozen, path = Reference.from_adata(atlas(), label_key=label_key), tmp_path / "atlas.reference"
    frozen.save(path)
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)
    first, second = (one.map(query(), copy=True) for one in (frozen, Reference.load(path)))
    np.testing.assert_array_equal(dense(first.layers["canek"]), dense(second.layers["canek"]))
    pd.testing.assert_frame_equal(first.obs, second.obs)
    second.write_h5ad(tmp_path / "mapped.h5ad")


def test_reference_from_a_saved_atlas(tmp_path):
    atlas().copy().write_h5ad(tmp_path / "atlas.h5ad")
    saved = ad.read_h5ad(tmp_path / "atlas.h5ad", backed="r")
    mapped = Reference.from_adata(saved).map(query(), copy=True)
    saved.file.close()
    np.testing.assert_allclose(
        dense(mapped.layers["canek"]), dense(reference().map(query(), copy=True).layers["canek"]), atol=1e-4
    )


def test_format_1_still_opens():
    frozen = Reference.load(Path(__file__).with_name("format1.npz"))
    adata = simulated(450, n_genes=60, n_types=2, depth=3000)
    adata = frozen.map(adata[adata.obs["batch"] == "batch2"].copy(), copy=True)
    assert (adata.obs["canek_label"].astype(str) == adata.obs["cell_type"].astype(str)).mean() > 0.9


def test_files_that_are_not_references(tmp_path):
    np.savez(tmp_path / "newer.npz", gpucorrect_reference_format=3, written_by="9.0")
    with pytest.raises(InputError, match=r"format 3, from gpucorrect 9\.0"):
        Reference.load(tmp_path / "newer.npz")
    reference().save(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:5000])
    zipfile.ZipFile(tmp_path / "empty", "w").close()
    for name in ("cut", "empty"):
        with pytest.raises(InputError, match="not a saved reference, or is damaged"):
            Reference.load(tmp_path / name)


def test_atlas_must_be_corrected_from_expression():
    with pytest.raises(InputError, match="no correction of genes"):
        Reference.from_adata(everything())
    with pytest.raises(InputError, match="not with basis="):
        Reference.from_adata(gpucorrect.canek(atlas(), basis="X_canek", key_added="again", copy=True), key="again")
    with pytest.raises(InputError, match=r"700 genes.*removed or renamed"):
        Reference.from_adata(atlas()[:, :100].copy())
