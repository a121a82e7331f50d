"""The how-to for R users, as it is written."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import scipy.io
from backends.tools import lacking
from click.testing import CliRunner

from gpucorrect.cli import main
from gpucorrect.datasets import simulate
from gpucorrect.io import read_input

PAGE = (Path(__file__).parents[1] / "docs" / "r.md").read_text()
WRITE, *READ = re.findall(r"(?s)```r\n(.*?)```", PAGE)
GIVEN = """
cells <- read.csv("given.csv", row.names = 1)
counts <- as(Matrix::readMM("given.mtx"), "CsparseMatrix")
dimnames(counts) <- list(paste0("gene", seq_len(nrow(counts))), rownames(cells))
"""
REPORT = """
stopifnot(identical(SummarizedExperiment::assay(sce, "corrected"), seurat[["corrected"]]@data))
stopifnot(identical(SingleCellExperiment::reducedDim(sce), SeuratObject::Embeddings(seurat, "canek")))
stopifnot(identical(as.character(sce$batch), unname(as.character(seurat$batch))))
write(t(SingleCellExperiment::reducedDim(sce)), "embedding.txt", 1)
invisible(writeMM(seurat[["corrected"]]@data, "layer.mtx"))
invisible(writeMM(seurat[["RNA"]]@counts, "counts.mtx"))
cat(paste(colnames(sce), sce$batch), rownames(seurat), sep = "\n")
"""


def run_r(*code):
    done = subprocess.run(["Rscript", "-"], input="\n".join(code), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("given", ["from R", "dense", "csc"])
def test_results_reach_both_containers(given, tmp_path, monkeypatch):
    packages = "library(rhdf5); library(SeuratObject); library(SingleCellExperiment)"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", packages], capture_output=True).returncode:
        lacking("R with rhdf5, SeuratObject and SingleCellExperiment is not installed")
    monkeypatch.chdir(tmp_path)
    adata, command = simulate(200, 2, n_genes=60), shlex.split(re.search(r"```sh\ngpucorrect (.*)", PAGE)[1])
    if given == "from R":
        adata.obs.to_csv("given.csv")
        scipy.io.mmwrite("given.mtx", adata.X.T)
        run_r(GIVEN, WRITE)
    else:
        adata.X = adata.X.toarray() if given == "dense" else adata.X.tocsc()
        with ad.settings.override(allow_write_nullable_strings=True):
            adata.write_h5ad("in.h5ad")
        command = ["correct", "in.h5ad", "-o", "corrected.h5ad"]
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    lines, result = run_r(*READ, REPORT).splitlines(), read_input("corrected.h5ad")
    assert lines == [*(f"{cell} {batch}" for cell, batch in adata.obs["batch"].items()), *result.var_names]
    np.testing.assert_allclose(np.loadtxt("embedding.txt"), result.obsm["X_canek"].ravel(), rtol=1e-5)
    for name, matrix in {"layer": result.layers["canek"], "counts": adata.X}.items():
        assert abs(scipy.sparse.csr_array(scipy.io.mmread(f"{name}.mtx", spmatrix=False).T - matrix)).max() < 1e-5
