"""Mapping new batches onto a frozen atlas."""

import zipfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from canek_helpers import dense, log_normalized, mixing, simulated
from mapping_helpers import atlas, everything, query, reference, right

import gpucorrect
from gpucorrect import Reference
from gpucorrect.errors import InputError


def mixing_with_atlas(mapped):
    points = np.concatenate([atlas().obsm["X_canek"], mapped.obsm["X_canek"]])
    types = np.concatenate([atlas().obs["cell_type"], mapped.obs["cell_type"]])
    return mixing(points, np.arange(len(points)) < atlas().n_obs, types)


def test_left_out_batch_mixes_as_in_joint_integration():
    joint = gpucorrect.canek(everything(), copy=True)
    together = mixing(joint.obsm["X_canek"], joint.obs["batch"] == "batch3", joint.obs["cell_type"])
    # Over 1, cells would avoid their own batch, as they do where they crowd into the middle of their type.
    assert min(together, 1) - 0.05 < mixing_with_atlas(reference().map(query(), copy=True)) < 1.1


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
    adata.var_names = adata.var_names.str.replace("gene", "probe")
    with pytest.raises(InputError, match=r"Only 0 of the 800 genes.*'gene0'.*'probe0'"):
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


@pytest.mark.parametrize("name", ["format1.npz", "format2.npz"])
def test_earlier_formats_open_whole_and_can_be_saved_again(name, tmp_path):
    frozen = Reference.load(path := Path(__file__).with_name(name))
    with np.load(path) as stored:
        assert frozen.contents.model.columns[0].names.tolist() == stored["labels"].tolist()
        for part in ("points", "loadings", "profiles"):
            np.testing.assert_array_equal(getattr(frozen.contents.model.frozen, part), stored[part])
    adata = simulated(450, n_genes=60, n_types=2, depth=3000)
    adata = adata[adata.obs["batch"] == "batch2"].copy()
    frozen.save(tmp_path / "again")
    first, second = (one.map(adata, copy=True) for one in (frozen, Reference.load(tmp_path / "again")))
    assert right(first).mean() > 0.9
    assert first.obs["canek_confidence"].median() > 0.9
    assert ("ratios" in first.uns["canek"]["model"]) == (name == "format2.npz")
    pd.testing.assert_frame_equal(first.obs, second.obs)


def test_files_that_are_not_references(tmp_path):
    np.savez(tmp_path / "newer.npz", gpucorrect_reference_format=4, written_by="9.0")
    with pytest.raises(InputError, match=r"format 4, from gpucorrect 9\.0"):
        Reference.load(tmp_path / "newer.npz")
    reference().save(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:5000])
    zipfile.ZipFile(tmp_path / "empty", "w").close()
    for name in ("cut", "empty"):
        with pytest.raises(InputError, match="not a saved reference, or is damaged"):
            Reference.load(tmp_path / name)


def test_the_order_of_cells_changes_no_result():
    adata, order = query(), np.random.default_rng(0).permutation(query().n_obs)
    plain, shuffled = (reference().map(one, copy=True) for one in (adata, adata[order].copy()))
    np.testing.assert_allclose(shuffled.obsm["X_canek"], plain.obsm["X_canek"][order], atol=1e-3)
    pd.testing.assert_frame_equal(shuffled.obs, plain.obs.iloc[order], atol=1e-3)


def test_a_query_on_disk_gives_the_same(tmp_path):
    query().write_h5ad(tmp_path / "query.h5ad")
    saved = ad.read_h5ad(tmp_path / "query.h5ad", backed="r")
    reference().map(saved)
    saved.file.close()
    pd.testing.assert_frame_equal(saved.obs, reference().map(query(), copy=True).obs, check_index_type=False)
