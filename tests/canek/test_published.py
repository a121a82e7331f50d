"""The paper flavor against the authors' R package, stage by stage."""

import numpy as np
import pytest
import scanpy as sc
from canek_helpers import dense, log_normalized

import gpucorrect
from gpucorrect.backends import get_backend
from gpucorrect.matrix import open_matrix
from gpucorrect.methods.canek.paper.pairs import cluster_medians, differences, find_pairs
from gpucorrect.methods.variable_genes import variable_genes

CPU = get_backend("cpu")


@pytest.fixture(params=["SimBatches", "baron_mouse"])
def case(request, shared, public_data):
    with np.load(shared / "expected" / f"canek_{request.param}.npz") as archive:
        return public_data(request.param), dict(archive)


def test_same_pairs_from_the_same_components(case):
    _, expected = case
    query, reference = np.flatnonzero(expected["cluster"] >= 0), np.flatnonzero(expected["cluster"] < 0)
    points = expected["pcs"].astype(np.float32)
    pairs = find_pairs(CPU, points[query], points[reference], 30)
    found = set(zip(query[pairs[:, 0]].tolist(), reference[pairs[:, 1]].tolist(), strict=True))
    assert found == set(map(tuple, expected["pairs"].tolist()))


def test_same_medians_from_the_same_pairs_and_clusters(case):
    adata, expected = case
    values = log_normalized(adata.X) if adata.uns["scale"] == "counts" else dense(adata.X)
    values = values[:, adata.var_names.get_indexer(expected["genes"])].astype(np.float32)
    cluster = expected["cluster"]
    pairs = expected["pairs"][np.argsort(cluster[expected["pairs"][:, 0]], kind="stable")]
    offsets = np.searchsorted(cluster[pairs[:, 0]], np.arange(cluster.max() + 2))
    medians = cluster_medians(CPU, differences(pairs, len(values), len(values)), offsets, np.tile(values, (2, 1)))
    enough = expected["medians"].any(axis=1)
    assert enough.sum() >= 3
    np.testing.assert_allclose(medians[enough], expected["medians"][enough], atol=1e-5)


@pytest.mark.parametrize("seed", [0, 1])
def test_final_correction_correlates(case, seed):
    adata, expected = case
    gpucorrect.canek(adata, flavor="paper", mask_var=adata.var_names.isin(expected["genes"]), rng=seed, device="cpu")
    vectors = adata.varm["canek_vectors"][adata.var_names.get_indexer(expected["genes"])]
    ours, theirs = adata.obsm["canek_weights"] @ vectors.T, expected["weights"] @ expected["vectors"]
    query = expected["cluster"] >= 0
    assert not ours[~query].any()
    assert np.corrcoef(ours[query].ravel(), theirs[query].ravel())[0, 1] >= 0.9


@pytest.mark.filterwarnings("ignore:The argument batch_key is deprecated")  # its successor is not in scanpy 1.11
def test_variable_genes_are_seurats(public_data):
    pytest.importorskip("skmisc")
    adata = public_data("ifnb")
    ours = variable_genes(open_matrix(adata.X, CPU), adata.obs["batch"].cat.codes.to_numpy())
    sc.pp.highly_variable_genes(adata, flavor="seurat_v3_paper", batch_key="batch", n_top_genes=2000)
    assert adata.var["highly_variable"].iloc[ours].sum() >= 1960
