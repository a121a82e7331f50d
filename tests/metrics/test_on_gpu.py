import anndata as ad
import numpy as np
import pandas as pd
import pytest
from backends.fixtures import gpu  # noqa: F401
from backends.tools import has_gpu

import gpucorrect
from gpucorrect import metrics
from gpucorrect.report import write_report

pytestmark = pytest.mark.skipif(not has_gpu(), reason="there is no GPU")


@pytest.fixture(scope="module")
def corrected():
    adata = gpucorrect.datasets.simulate(150, 2, n_genes=100, n_types=2)
    gpucorrect.canek(adata, n_pcs=8, device="cpu", expression="none")
    adata.obs.loc[adata.obs_names[::9], "cell_type"] = np.nan
    return adata


@pytest.mark.parametrize(("on_device", "device"), [(False, "cuda"), (True, "auto"), (True, "cpu")])
def test_a_report_has_the_scores_of_the_cpu(gpu, corrected, on_device, device, tmp_path):  # noqa: F811
    expected, adata = metrics.compare(corrected, label_key="cell_type", device="cpu"), corrected.copy()
    if on_device:
        for place, name in (("obsm", "X_canek"), ("obsm", "canek_weights"), ("obsm", "canek_cells")):
            getattr(adata, place)[name] = gpu.asarray(getattr(adata, place)[name])
    table = write_report(adata, tmp_path / "report.html", label_key="cell_type", device=device)
    pd.testing.assert_frame_equal(table, expected, atol=0.01)


def test_the_gpu_finds_an_erased_population_and_its_gene(gpu):  # noqa: F811
    rng, hit = np.random.default_rng(0), np.arange(120) % 3 == 0
    erased = rng.normal(size=(120, 8)).astype(np.float32)
    obsm = {"X_pca": erased + np.outer(9 * hit, np.eye(8)[0]), "X_erased": erased}
    adata = ad.AnnData(rng.poisson(3 + 20 * np.outer(hit, np.arange(30) == 7)).astype(np.float32), obsm=obsm)
    adata.obs["batch"] = "only"
    lost = metrics.lost_populations(adata, device="cuda")
    assert any("7" in higher + lower for higher, lower in zip(lost["higher"], lost["lower"], strict=True))
