import json
from pathlib import Path

import numpy as np
import pytest

import gpucorrect
from gpucorrect.io import read_input


@pytest.fixture
def parts(counts, save):
    """An atlas of two batches, and the third as a query with no batch column."""
    new = counts.obs["batch"] == "batch2"
    atlas, query = counts[~new].copy(), counts[new].copy()
    del query.obs["batch"]
    save(atlas, "atlas.h5ad")
    save(query, "query.h5ad")
    return atlas, query


@pytest.mark.parametrize("reference", ["saved.npz", "corrected.zarr --label-key cell_type"])
def test_the_command_gives_the_librarys_result(reference, parts, run):
    run("correct atlas.h5ad -o corrected.zarr --expression none --save-reference saved.npz --label-key cell_type")
    summary = json.loads(run(f"map {reference} query.h5ad -o out.h5ad --summary -").stdout)
    atlas, query = parts
    gpucorrect.Reference.from_adata(gpucorrect.canek(atlas, copy=True), label_key="cell_type").map(query, None)
    out = read_input("out.h5ad")
    np.testing.assert_allclose(out.obsm["X_canek"], query.obsm["X_canek"], atol=2e-4)
    np.testing.assert_allclose(out.layers["canek"].toarray(), query.layers["canek"].toarray(), atol=2e-4)
    assert list(out.obs["canek_label"]) == list(query.obs["canek_label"])
    assert out.var["canek_corrected"].all()
    assert (summary["command"], summary["cells"]) == ("map", query.n_obs)


def test_counts_with_a_gene_kept(parts, run):
    query = parts[1]
    run("correct atlas.h5ad -o corrected.h5ad")
    changed = []
    for option in ("", f"--keep-genes {query.var_names[query.X.sum(axis=0).argmax()]}"):
        run(f"map corrected.h5ad query.h5ad -o out.h5ad --counts {option}")
        changed.append((read_input("out.h5ad").layers["canek"] != query.X)[:, query.X.sum(axis=0).argmax()].nnz)
    assert changed[0] > changed[1] == 0


def test_several_queries_are_a_batch_each(parts, save, run):
    save(parts[1][:90].copy(), "other.zarr")
    run("correct atlas.h5ad -o corrected.h5ad")
    run("map corrected.h5ad query.h5ad other.zarr -o out.zarr")
    assert set(read_input("out.zarr").uns["canek"]["merges"]["batch"]) == {"query", "other"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("atlas.h5ad query.h5ad -o atlas.h5ad", "would change the input"),
        ("atlas.h5ad query.h5ad -o out.h5ad", "no correction of genes under key='canek'"),
        ("notes.txt query.h5ad -o out.h5ad", "not a saved reference"),
        ("absent.npz query.h5ad -o out.h5ad", "does not exist"),
    ],
)
@pytest.mark.usefixtures("parts")
def test_refusals(line, message, run):
    Path("notes.txt").write_text("notes")
    assert message in run(f"map {line}", 3).stderr
    assert not Path("out.h5ad").exists()


def test_an_atlas_of_another_method_with_a_report(parts, save, run):
    atlas, query = parts
    atlas.obs["broad"], atlas.obsm["X_umap"] = atlas.obs["cell_type"] == "type0", atlas.obsm["X_pca"][:, :2]
    atlas.obsm["X_other"] = gpucorrect.canek(atlas, copy=True).obsm["X_canek"]
    save(atlas, "other.h5ad")
    options = "--basis X_other --atlas-layer spliced --label-key cell_type --label-key broad"
    run(f"map other.h5ad query.h5ad -o out.h5ad {options} --report page.html --save-reference saved.npz")
    run("map saved.npz query.h5ad -o again.h5ad")
    out, again = read_input("out.h5ad"), read_input("again.h5ad")
    assert (out.obs["canek_label"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.9
    assert list(out.obs["canek_label_broad"]) == list(again.obs["canek_label_broad"])
    np.testing.assert_array_equal(out.obsm["X_umap"], again.obsm["X_umap"])
    assert "Reference mapping report" in Path("page.html").read_text("utf-8")
    assert "Leave out --basis" in run("map saved.npz query.h5ad -o out.h5ad --basis X_other", 2).stderr
    assert "would change the input" in run("map saved.npz query.h5ad -o out.h5ad --report saved.npz", 3).stderr
