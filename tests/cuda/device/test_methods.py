"""The public functions, end to end on the GPU."""

import anndata as ad
import cupy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from canek_helpers import dense, log_normalized
from click.testing import CliRunner
from cupyx.scipy import sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import gpucorrect
from gpucorrect.api.batches import read_batches
from gpucorrect.api.expression import read_expression
from gpucorrect.api.gene_model import fit_genes
from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.cuda import memory
from gpucorrect.cli import main

to_host = get_backend("cpu").to_host


def batches(n_cells=300, n_batches=3, n_genes=60):
    return gpucorrect.datasets.simulate(n_cells, n_batches, n_genes=n_genes, n_types=3, batch_effect=0.8)


def on_gpu(adata, form="csr"):
    """What `rapids_singlecell.get.anndata_to_GPU` does."""
    if form == "dense":
        adata.X = cp.array(adata.X.toarray())
    else:
        host = adata.X.asformat(form)
        parts = tuple(map(cp.array, (host.data, host.indices, host.indptr)))
        adata.X = getattr(sparse, f"{form}_matrix")(parts, shape=host.shape)
    return adata


def canek(adata, device="cuda", **options):
    gpucorrect.canek(adata, n_pcs=10, device=device, **options)
    return adata


def values(array):
    return dense(to_host(array))


def correction(adata):
    """Each gene's mean change in each batch and type. Single values differ with the clusters and the rounding."""
    change = pd.DataFrame(values(adata.layers["canek"]) - log_normalized(to_host(adata.X)))
    return change.groupby([adata.obs[key].to_numpy() for key in ("batch", "cell_type")]).mean().to_numpy()


@pytest.mark.parametrize("options", [{}, {"flavor": "paper", "filter_pairs": True}], ids=["calibrated", "paper"])
def test_canek_agrees_with_the_cpu_and_repeats_itself(gpu_provider, options):
    result, again, expected = (canek(batches(), device, **options) for device in ("cuda", "cuda", "cpu"))
    assert (result.uns["canek"]["device"], result.uns["canek"]["providers"]) == ("cuda:0", gpu_provider.providers)
    assert {device_of(a) for a in (result.obsm["X_canek"], result.obsm["canek_weights"], result.layers["canek"])} == {
        "cpu"
    }
    assert np.corrcoef(correction(result).ravel(), correction(expected).ravel())[0, 1] > 0.95
    assert_array_equal(result.obsm["X_canek"], again.obsm["X_canek"])
    assert_array_equal(values(result.layers["canek"]), values(again.layers["canek"]))


@pytest.mark.parametrize(
    "options",
    [{"within": "arm"}, {"batch_key": ["arm", "batch"], "strength": 0.7}, {"labels": "cell_type", "strength": 2}],
    ids=["unpaired", "nested", "labels"],
)
def test_study_designs_agree_with_the_cpu(gpu, options):
    adata = batches(400, 4)
    adata.obs["arm"] = adata.obs["batch"].cat.codes % 2
    result, expected = canek(on_gpu(adata.copy()), **options), canek(adata, "cpu", **options)
    assert np.corrcoef(correction(result).ravel(), correction(expected).ravel())[0, 1] > 0.9
    distances = [pdist(one.obsm["X_canek"]) for one in (result, expected)]
    assert np.corrcoef(distances)[0, 1] > 0.97


@pytest.mark.parametrize("scale", ["counts", "log", "scaled"])
@pytest.mark.parametrize("reference", [None, "batch1"])
def test_one_embedding_gives_the_layer_of_the_cpu(gpu, scale, reference):
    """Rounding differs in the last bit, which now and then tips a count."""
    adata = batches()
    if scale != "counts":
        adata.X = (log_normalized(adata.X) - 2 * (scale == "scaled")).astype(np.float32)
    embedding, layers = canek(adata.copy(), "cpu").obsm["X_canek"], []
    for backend in gpu, get_backend("cpu"):
        given = read_expression(adata, adata.X, backend, layer=None, normalize="auto")
        design = read_batches(adata, "batch", reference).design(given.summary, 0)
        model = fit_genes(given, backend.asarray(embedding), design, np.arange(60) < 3, 0)
        layers.append(model.applied_to(given.matrix.stored(), "cpu", sparse=False).whole())
    assert np.isclose(*layers, atol=1e-3).mean() > 0.99
    assert not np.allclose(layers[0], log_normalized(adata.X) if scale == "counts" else adata.X, atol=0.1)


def test_waves_of_batches_agree_with_the_cpu(gpu):
    result, expected = (canek(batches(480, 12), device) for device in ("cuda", "cpu"))
    assert np.corrcoef(correction(result).ravel(), correction(expected).ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("form", "flavor"), [("csr", "calibrated"), ("csc", "calibrated"), ("dense", "calibrated"), ("csr", "paper")]
)
def test_input_on_the_gpu_gives_the_same_results(gpu, tmp_path, form, flavor):
    result, expected = canek(on_gpu(batches(), form), "auto", flavor=flavor), canek(batches(), flavor=flavor)
    assert (type(result.obsm["X_canek"]), result.obsm["X_canek"].dtype) == (np.ndarray, np.float32)
    kind = cp.ndarray if form == "dense" or flavor == "paper" else sparse.csr_matrix
    assert (type(result.layers["canek"]), result.layers["canek"].dtype) == (kind, np.float32)
    assert {device_of(array) for array in (*result.obsm.values(), *result.varm.values())} == {"cpu"}
    assert result.obsm["X_canek"].flags.c_contiguous
    assert_array_equal(result.obsm["X_canek"], expected.obsm["X_canek"])
    assert_array_equal(gpucorrect.corrected(result, [5, 2, 5]).get(), values(expected.layers["canek"])[:, [5, 2, 5]])
    assert_array_equal(gpucorrect.corrected(result[10:50].copy()).get(), values(expected.layers["canek"])[10:50])
    result.write_h5ad(tmp_path / "result.h5ad")
    assert_array_equal(values(ad.read_h5ad(tmp_path / "result.h5ad").layers["canek"]), values(expected.layers["canek"]))


@pytest.mark.parametrize("form", ["host", "csr", "csc", "dense"])
def test_small_chunks_and_a_lazy_layer_change_nothing(gpu, monkeypatch, form):
    expected = canek(batches())
    monkeypatch.setattr(memory, "SMALLEST_CHUNK", 1 << 12)
    monkeypatch.setattr(memory, "LARGEST_CHUNK", 1 << 14)
    result = canek(batches() if form == "host" else on_gpu(batches(), form), expression="lazy")
    assert result.layers["canek"].numblocks[0] > 1
    layer = result.layers["canek"].compute()
    assert device_of(layer) == device_of(result.X)
    assert_array_equal(to_host(result.obsm["X_canek"]), expected.obsm["X_canek"])
    assert_allclose(values(layer), values(expected.layers["canek"]), atol=1e-5)


def test_gpu_input_can_be_corrected_on_the_cpu():
    result = canek(on_gpu(batches()), "cpu")
    assert_array_equal(values(result.layers["canek"]), values(canek(batches(), "cpu").layers["canek"]))


def test_variable_genes_are_chosen_as_on_the_cpu(gpu):
    result, expected = (canek(batches(120, 2, 2300), device, expression="none") for device in ("cuda", "cpu"))
    fixed = result.obs["batch"].isin(result.uns["canek"]["reference"])
    assert_allclose(result.obsm["X_canek"][fixed, :2], expected.obsm["X_canek"][fixed, :2], atol=1e-2)


def test_an_embedding_on_the_gpu(gpu):
    adata = batches()
    adata.obsm["X_pca"] = cp.asarray(np.log1p(adata.X[:, :10].toarray()), np.float64, order="F")
    canek(adata, "auto", basis="X_pca")
    assert (adata.uns["canek"]["device"], device_of(adata.obsm["X_canek"])) == ("cuda:0", "cpu")


def test_bad_values_on_the_gpu_are_refused(gpu):
    adata = batches()
    adata.X.data[7] = np.nan
    with pytest.raises(gpucorrect.errors.InputError, match="NaN or infinite values in 1 of"):
        canek(on_gpu(adata))


@pytest.mark.parametrize("options", [{"method": "vectorized"}, {"method": "rowcol", "correlation": "spearman"}])
def test_quantnorm_agrees_with_the_cpu(gpu, options):
    result = gpucorrect.quantnorm(on_gpu(batches(60)), copy=True, **options)
    expected = gpucorrect.quantnorm(batches(60), device="cpu", copy=True, **options)
    assert np.abs(result.obsp["quantnorm"].get() - expected.obsp["quantnorm"]).mean() < 1e-3


@pytest.mark.parametrize("kind", ["backed", "dask", "dask on the GPU"])
def test_matrices_that_come_in_pieces(gpu, tmp_path, kind):
    adata, expected = batches(), canek(batches())
    if kind == "backed":
        adata.write_h5ad(tmp_path / "input.h5ad")
        adata = ad.read_h5ad(tmp_path / "input.h5ad", backed="r")
    else:
        adata.X = da.from_array(adata.X, chunks=(70, -1), asarray=False)
    if kind == "dask on the GPU":
        adata.X = adata.X.map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0), dtype=np.float32))
    result = canek(adata, expression="lazy")
    assert_array_equal(to_host(result.obsm["X_canek"]), expected.obsm["X_canek"])
    assert_allclose(values(result.layers["canek"].compute()), values(expected.layers["canek"]), atol=1e-5)
    adata.file.close()


def test_command_line(gpu, tmp_path):
    batches().write_h5ad(tmp_path / "in.h5ad")
    arguments = ["correct", tmp_path / "in.h5ad", "-o", tmp_path / "out.h5ad", "--device", "cuda", "--n-pcs", 10]
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert run.exit_code == 0, run.output
    result = ad.read_h5ad(tmp_path / "out.h5ad")
    assert result.uns["canek"]["device"] == "cuda:0"
    assert_allclose(values(result.layers["canek"]), values(canek(batches()).layers["canek"]), atol=1e-5)


@pytest.mark.parametrize("flavor", ["anchored", "paper"])
def test_scaeqn_takes_and_gives_gpu_arrays(gpu, flavor):
    """With the stand-in, or a torch built without CUDA, the network itself trains on the CPU."""
    pytest.importorskip("torch")
    result, expected = (
        gpucorrect.scaeqn(adata, flavor=flavor, max_steps=3, device=device, copy=True)
        for adata, device in ((on_gpu(batches()), "auto"), (batches(), "cpu"))
    )
    assert np.corrcoef(result.obsm["X_scaeqn"].ravel(), expected.obsm["X_scaeqn"].ravel())[0, 1] > 0.95
    if flavor == "anchored":
        assert_array_equal(gpucorrect.corrected(result, key="scaeqn").get(), values(result.layers["scaeqn"]))


def test_a_reference_made_on_the_gpu_maps_as_on_the_cpu(gpu, tmp_path):
    whole = batches()
    atlas, query = (whole[mask].copy() for mask in (whole.obs["batch"] != "batch2", whole.obs["batch"] == "batch2"))
    atlas.obsm["X_umap"] = 10.0 * np.column_stack(np.divmod(atlas.obs["cell_type"].cat.codes, 2))
    gpucorrect.Reference.from_adata(canek(on_gpu(atlas)), label_key="cell_type").save(tmp_path / "reference")
    reference = gpucorrect.Reference.load(tmp_path / "reference")
    expected, result = reference.map(query, device="cpu", copy=True), reference.map(on_gpu(query), copy=True)
    assert (device_of(result.obsm["X_canek"]), device_of(result.layers["canek"])) == ("cpu", "cuda:0")
    assert np.corrcoef(correction(result).ravel(), correction(expected).ravel())[0, 1] > 0.95
    assert (result.obs["canek_label"] == expected.obs["canek_label"]).mean() > 0.95
    assert np.median(np.abs(result.obs["canek_confidence"] - expected.obs["canek_confidence"])) < 0.02
    assert np.isclose(result.obsm["X_umap"], expected.obsm["X_umap"], atol=1e-3).all(axis=1).mean() > 0.95


def test_an_uncorrected_scaled_atlas_on_the_gpu(gpu):
    whole = batches()
    atlas, query = (whole[whole.obs["batch"] == name].copy() for name in ("batch0", "batch2"))
    values = log_normalized(atlas.X)
    atlas.var["mean"], atlas.var["std"] = values.mean(axis=0), values.std(axis=0) + 1e-3
    atlas.X = cp.asarray(((values - atlas.var["mean"].to_numpy()) / atlas.var["std"].to_numpy()).astype(np.float32))
    gpucorrect.Reference.from_adata(atlas, label_key="cell_type").map(query, device="cuda")
    assert (query.obs["canek_label"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.9
