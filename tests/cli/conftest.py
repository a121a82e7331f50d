import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

import gpucorrect
from gpucorrect.cli import main
from gpucorrect.datasets import simulate


@pytest.fixture(scope="session")
def counts():
    """Something in every slot."""
    adata = simulate(600, 3, n_genes=120)
    adata.obs["depth"] = np.asarray(adata.X.sum(axis=1)).ravel()
    adata.raw = adata
    adata.layers["spliced"] = adata.X.tocsc().astype(np.int16)
    adata.layers["noise"] = np.random.default_rng(0).random(adata.shape)
    adata.obsm["X_pca"] = np.log1p(adata.X.toarray()[:, :10])
    adata.obsm["table"] = pd.DataFrame({"x": np.arange(600)}, adata.obs_names)
    adata.obsp["graph"] = sp.eye(600, format="csr")
    adata.varm["loadings"] = np.ones((120, 2))
    adata.uns["notes"] = {"author": "lab", "steps": np.arange(3)}
    return adata


@pytest.fixture(scope="session")
def expected(counts):
    return gpucorrect.canek(counts, copy=True)


@pytest.fixture
def save(tmp_path):
    def save(adata, name):
        with warnings.catch_warnings(action="ignore"):  # notices about Zarr's formats
            (adata.write_zarr if name.endswith(".zarr") else adata.write_h5ad)(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in `tmp_path`, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, exit_code=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run
