import numpy as np
import pytest

from gpucorrect.api.batches import read_batches
from gpucorrect.api.expression import read_expression
from gpucorrect.datasets import simulate


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("scale", "function"), [("log", np.log1p), ("linear", np.positive)])
def test_the_scale_of_values_on_the_device(gpu, scale, function, dense, monkeypatch):
    monkeypatch.setattr("gpucorrect.methods.scale.survey.LARGEST_LOOK_BYTES", 60_000)
    adata = simulate(150, 3, n_genes=200)
    values = adata.X.astype(np.float32)
    values.data = function(values.data * np.random.default_rng(0).uniform(0.7, 1, values.nnz).astype(np.float32))
    values.data[5] = -1e-7
    with gpu.active():
        array = gpu.asarray(values.toarray() if dense else values)
        found = read_expression(adata, array, gpu, layer=None, normalize="auto", batches=read_batches(adata, "batch"))
    assert found.scale == scale
