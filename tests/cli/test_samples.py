"""`--samples`, from the sheet to the output."""

import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import gpucorrect
from gpucorrect.datasets import simulate


@pytest.fixture
def study(run):
    adata = simulate(600, 4, n_genes=120, condition_effect=0.5)
    Path("study").mkdir()
    lines, parts = ["sample,path,donor,condition"], []
    for number, batch in enumerate(adata.obs["batch"].cat.categories):
        parts.append(part := adata[adata.obs["batch"] == batch].copy())
        lines.append(f"00{number},{batch}.h5ad,{batch},{part.obs['condition'].iloc[0]}")
        ad.AnnData(part.X, obs=part.obs[[]], var=part.var[[]]).write_h5ad(f"study/{batch}.h5ad")
    Path("study/sheet.csv").write_text("\n".join(lines))
    return ad.concat(parts)


def test_a_nested_design_reaches_the_summary_and_the_report(run, study):
    sheet = pd.read_csv("study/sheet.csv", dtype=str).assign(site=["north", "north", "south", "south"])
    sheet.to_excel("study/sheet.xlsx", index=False)
    run(
        "correct --samples study/sheet.xlsx -o out.h5ad --batch-key site --batch-key sample --within condition "
        "--summary s.json --report page.html"
    )
    levels = ad.read_h5ad("out.h5ad").uns["canek"]["levels"]
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(Path("s.json").read_text())["levels"]), levels, False, False)
    page = Path("page.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Differences between levels", "north (2), south (2)", "is confounded"))


def test_the_sheet_gives_the_result_of_the_library(run, study):
    run("correct --samples study/sheet.csv -o out.h5ad --batch-key donor --within condition --summary s.json")
    gpucorrect.canek(study, "batch", within="condition")
    result, summary = ad.read_h5ad("out.h5ad"), json.loads(Path("s.json").read_text())
    np.testing.assert_allclose(result.obsm["X_canek"], study.obsm["X_canek"], atol=1e-4)
    assert list(result.obs["sample"].unique()) == ["000", "001", "002", "003"]
    assert (summary["samples"], summary["inputs"]) == ("study/sheet.csv", [f"study/batch{n}.h5ad" for n in range(4)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o study/batch1.h5ad", "would change the input"),
        ("study/batch0.h5ad study/batch2.h5ad -o study/batch1.h5ad", "would change the input"),
        ("-o out.h5ad --report study/sheet.csv", "would change the input"),
        ("-o out.h5ad --summary study/sheet.csv", "would change the input"),
        ("-o out.h5ad --summary study/batch1.h5ad", "would change the input"),
        ("-o out.h5ad --batch-key donr", "'donr' is not a column"),
        ("-o out.h5ad --samples study/batch0.h5ad", "takes a CSV"),
        ("-o out.h5ad --samples gone.csv", "gone.csv does not exist"),
    ],
)
def test_a_refusal_changes_no_file(run, study, options, cause):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert cause in run(f"correct --samples study/sheet.csv {options}", 3).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_faulty_sheet_is_recorded_in_the_summary(run):
    Path("sheet.csv").write_text("sample,path\na,a.h5ad\na,b.h5ad\n")
    run("correct --samples sheet.csv -o out.h5ad --summary s.json", 3)
    assert "a name is repeated" in json.loads(Path("s.json").read_text())["error"]
    assert "Missing INPUTS" in run("correct -o out.h5ad", 2).stderr
