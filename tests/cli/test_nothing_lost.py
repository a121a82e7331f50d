"""Slips of the hand, and late failures, leave every file as it was."""

import gc
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp

import gpucorrect
from gpucorrect.io import read_input


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("option", ["--report", "--summary", "--save-reference", "-o"])
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_an_option_typed_as_a_flag_before_a_pattern(option, suffix, counts, save, run):
    names = " ".join(save(counts[number::3].copy(), f"s{number}.{suffix}").name for number in range(3))
    before = contents()
    assert f"s0.{suffix}" in run(f"correct {option} {names}" + " -o out.h5ad" * (option != "-o"), 3).stderr
    assert contents() == before


@pytest.mark.parametrize("option", ["--report", "--summary", "--save-reference"])
@pytest.mark.parametrize("name", ["cells.csv", "matrix.npz", "scales.json", "link.html"])
def test_a_side_output_spares_files_of_other_kinds(option, name, counts, save, run):
    save(counts, "in.h5ad")
    counts.obs.to_csv("cells.csv")
    sp.save_npz("matrix.npz", counts.X)
    Path("scales.json").write_text('{"spot_diameter": 89.4}')
    Path("link.html").symlink_to("cells.csv")
    before = contents()
    assert "is not replaced" in run(f"correct in.h5ad -o out.h5ad {option} {name}", 3).stderr
    assert contents() == before


def test_earlier_outputs_and_empty_files_are_replaced_under_any_name(counts, save, run):
    save(counts, "in.h5ad")
    sides = [Path(name) for name in ("page", "facts", "atlas")]
    for path in sides:
        path.touch()
    for n_pcs in (5, 6):
        before = contents()
        run(f"correct -o out.h5ad in.h5ad --n-pcs {n_pcs} --report page --summary facts --save-reference atlas")
        assert all(path.read_bytes() != before[path] for path in sides)
        assert read_input("out.h5ad").obsm["X_canek"].shape[1] == n_pcs


@pytest.mark.parametrize(
    "failing", ["gpucorrect.Reference.save", "gpucorrect.report.write_report", "gpucorrect.io.write.Output.write"]
)
def test_no_output_is_replaced_until_all_are_complete(failing, counts, save, run, monkeypatch):
    def fail(*_, **__):
        raise gpucorrect.errors.InputError("too late")

    save(counts, "in.h5ad")
    line = "correct in.h5ad -o out.zarr --report report.html --save-reference atlas.npz"
    run(line)
    before = contents()
    monkeypatch.setattr(failing, fail)
    assert "too late" in run(f"{line} --n-pcs 5", 3).stderr
    assert contents() == before


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("route", ["in place", "lazy layer", "copy", "subset"])
def test_a_lazily_read_store_can_be_saved_over_itself(route, dense, counts, save, tmp_path, monkeypatch):
    monkeypatch.setattr("gpucorrect.matrix.LARGEST_HELD_BYTES", 100_000)
    source = ad.AnnData(counts.X.toarray() if dense else counts.X, obs=counts.obs, layers={"twice": 2 * counts.X})
    path = save(source, "data.zarr")
    adata = read_input(path, lazy=True)
    copy = gpucorrect.canek(adata, expression="lazy" if route == "lazy layer" else "dense", copy=route == "copy")
    rows = slice(100 if route == "subset" else None)
    with warnings.catch_warnings(action="ignore"):  # notices about Zarr's formats
        (adata[rows] if route == "subset" else copy or adata).write_zarr(path)
    del adata, copy
    gc.collect()
    saved = read_input(path)
    np.testing.assert_array_equal(sp.csr_matrix(saved.X).toarray(), counts.X.toarray()[rows])
    np.testing.assert_array_equal(saved.layers["twice"].toarray(), 2 * counts.X.toarray()[rows])
    assert saved.layers["canek"].sum()
    assert list(tmp_path.iterdir()) == [path]


def test_a_lazily_read_h5ad_is_not_saved_over(counts, save):
    path = save(counts, "data.h5ad")
    before, adata = path.read_bytes(), read_input(path, lazy=True)
    with pytest.raises(OSError, match="already open"):
        adata.write_h5ad(path)
    assert path.read_bytes() == before
