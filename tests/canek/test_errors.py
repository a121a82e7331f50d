"""Bad input gets an error that names the cause, and leaves the object as it was."""

import numpy as np
import pytest
from canek_helpers import dense, simulated

import gpucorrect
from gpucorrect.errors import InputError


def refused(adata, message, **options):
    slots = lambda: [set(getattr(adata, name)) for name in ("obsm", "varm", "layers", "uns", "obs", "var")]  # noqa: E731
    before = slots()
    with pytest.raises(InputError, match=message):
        gpucorrect.canek(adata, **options)
    assert slots() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_key": "Batch"}, "'Batch' is not a column of obs.*'batch', 'cell_type'"),
        ({"batch_key": []}, "names no column"),
        ({"within": "condition"}, "within: 'condition' is not a column"),
        ({"within": "batch"}, "has a single batch"),
        ({"reference": "batch9"}, "'batch9' does not name one batch.*'batch0'"),
        ({"reference": ["batch0", "batch1", "batch2"]}, "names all 3 batches"),
        ({"layer": "counts"}, "'counts' is not a layer"),
        ({"basis": "X_pca"}, "'X_pca' is not in obsm"),
        ({"mask_var": "hvg"}, "'hvg' is not a column of var"),
        ({"mask_var": [True, False]}, "each of the 300 genes"),
        ({"mask_var": np.zeros(300, bool)}, "selects 0 genes"),
        ({"flavor": "fast"}, "flavor must be one of 'calibrated', 'paper'"),
        ({"expression": "sparse"}, "expression must be one of"),
        ({"normalize": "yes"}, "normalize must be one of"),
        ({"fuzzy": "no"}, "fuzzy must be one of"),
        ({"device": "gpu"}, "device must be"),
        ({"n_pcs": 0}, "n_pcs must be a whole number"),
        ({"n_neighbors": 2.5}, "n_neighbors must be a whole number"),
        ({"n_neighbors": 501}, "at most 500"),
        ({"rng": -1}, "rng must be"),
        ({"key_added": "a/b"}, "key_added"),
        ({"layer": "canek"}, "over its own input"),
        ({"basis": "X_canek"}, "over its own input"),
    ],
)
def test_bad_option(options, message):
    refused(simulated(), message, **options)


@pytest.mark.parametrize("missing", [None, "", " "])
def test_missing_labels(missing):
    adata = simulated()
    adata.obs["batch"] = [missing if i in (3, 7) else name for i, name in enumerate(adata.obs["batch"])]
    refused(adata, f"'batch'.*no label for 2 of 900 cells.*{adata.obs_names[3]}")


def test_single_batch():
    adata = simulated()
    refused(adata[adata.obs["batch"] == "batch1"].copy(), "single batch, 'batch1'")


def test_barcodes_as_batches():
    adata = simulated()
    adata.obs["barcode"] = adata.obs_names
    refused(adata, "'barcode'.*900 different values for 900 cells", batch_key="barcode")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("sparse", [True, False])
def test_values_that_are_not_finite(value, sparse):
    adata = simulated()
    adata.X.data[adata.X.indptr[5]] = value
    adata.X = adata.X if sparse else dense(adata.X)
    refused(adata, f"X has NaN or infinite values in 1 of 900 cells.*{adata.obs_names[5]}")


def test_embedding_that_is_not_finite():
    adata = simulated()
    adata.obsm["X_pca"] = np.full((900, 3), np.nan)
    refused(adata, r"obsm\['X_pca'\] has NaN", basis="X_pca")


def test_no_cells_or_no_matrix():
    refused(simulated()[:0].copy(), "0 cells")
    refused(simulated()[:, :0].copy(), "no expression matrix")


def test_normalising_scaled_values():
    adata = simulated()
    adata.X = dense(adata.X) - 1
    refused(adata, "negative values", normalize=True)
