"""A stored correction gives the right values or is refused: after saving, joining, subsetting and changing X."""

from functools import cache
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from canek_helpers import dense, log_normalized, simulated
from numpy.testing import assert_allclose, assert_array_equal

import gpucorrect
from gpucorrect import Reference
from gpucorrect.backends.counts import Cell
from gpucorrect.errors import InputError

KINDS = "counts", "log", "scaled", "paper"
kinds = pytest.mark.parametrize("kind", KINDS)
readers = pytest.mark.parametrize("read", [gpucorrect.corrected, Reference.from_adata, gpucorrect.metrics.compare])


def corrected_from(adata, kind):
    adata.layers["counts"] = adata.X.copy()
    if kind != "counts":
        adata.X = sp.csr_matrix(log_normalized(adata.X), dtype=np.float32)
    if kind == "scaled":
        adata.X = sc.pp.scale(adata.X.toarray())
    adata.var["highly_variable"] = np.arange(adata.n_vars) >= 100
    gpucorrect.canek(adata, flavor="paper" if kind == "paper" else "calibrated", device="cpu")
    return adata


@cache
def result(kind):
    return corrected_from(simulated(), kind)


@cache
def format_1():
    """Written by the first release, with the layers that it gave."""
    return ad.read_h5ad(Path(__file__).with_name("format1.h5ad"))


@pytest.mark.parametrize("key", ["canek", "scaeqn"])
def test_format_1_gives_the_values_that_it_gave(key):
    adata = format_1()
    assert adata.uns[key]["format"] == 1
    assert_allclose(gpucorrect.corrected(adata, key=key), adata.layers[key], atol=1e-5)
    assert_allclose(gpucorrect.corrected(adata[3:50, ::3].copy(), key=key), adata.layers[key][3:50, ::3], atol=1e-5)
    with pytest.raises(InputError, match="no counts"):
        gpucorrect.corrected(adata, key=key, counts=True)


def test_a_result_of_format_1_makes_a_reference_and_can_be_corrected_again():
    adata = format_1().copy()
    query = ad.AnnData(adata.X, obs=adata.obs, var=adata.var)
    mapped = Reference.from_adata(adata, label_key="cell_type").map(query, copy=True)
    assert (mapped.obs["canek_label"].astype(str) == adata.obs["cell_type"].astype(str)).mean() > 0.95
    keys = [adata.obs[key].to_numpy() for key in ("cell_type", "batch")]
    wanted = pd.DataFrame(adata.layers["canek"]).groupby(keys[0]).mean()
    gap, before = (
        pd.DataFrame(dense(values)).groupby(keys).mean().sub(wanted, level=0).abs().mean(axis=None)
        for values in (mapped.layers["canek"], adata.layers["log"])
    )
    assert gap < 0.5 * before
    gpucorrect.canek(adata)
    assert (adata.uns["canek"]["format"], "canek_vectors" in adata.varm) == (2, False)


@readers
def test_a_newer_format_is_refused(read):
    adata = result("log").copy()
    adata.uns["canek"]["format"] = 3
    with pytest.raises(InputError, match=r"format 3.*upgrade gpucorrect"):
        read(adata)


@kinds
@readers
@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("step", [1, -1])
def test_objects_that_were_corrected_apart_are_refused_once_joined(kind, read, join, step):
    parts = [corrected_from(simulated()[rows].copy(), kind) for rows in (slice(200), slice(200, 600))][::step]
    with pytest.raises(InputError, match="corrected apart"):
        read(ad.concat(parts, join=join, merge="first", uns_merge="first"))


@kinds
def test_parts_of_one_result_can_be_joined_again(kind):
    joined = ad.concat([result(kind)[500:], result(kind)[:100]], merge="same", uns_merge="first")
    assert_array_equal(gpucorrect.corrected(joined), dense(joined.layers["canek"]))


@pytest.mark.parametrize(("field", "value"), [(Cell.GROUP, 1e6), (Cell.GROUP, np.nan), (Cell.CLUSTER, -3)])
def test_no_kernel_gets_a_row_that_the_tables_lack(field, value):
    adata = result("log").copy()
    adata.obsm["canek_cells"][5, field] = value
    with pytest.raises(InputError, match="do not fit each other"):
        gpucorrect.corrected(adata)


def test_weights_must_fit_their_vectors():
    for adata in result("paper").copy(), format_1().copy():
        adata.varm["canek_vectors"] = adata.varm["canek_vectors"][:, 1:]
        with pytest.raises(InputError, match="do not fit each other"):
            gpucorrect.corrected(adata)


def times(factors):
    def change(adata):
        adata.X = sp.csr_matrix(dense(adata.X) * factors(adata), dtype=np.float32)

    return change


CHANGES = {
    "log again": lambda adata: setattr(adata, "X", np.log1p(np.abs(dense(adata.X)))),
    "unit variance": times(lambda adata: 1 / (dense(adata.X).std(axis=0) + 0.1)),
    "a little smaller": times(lambda _: 0.95),
    "larger": times(lambda _: 1.37),
    "other cells": lambda adata: setattr(adata, "X", adata.X[::-1].copy()),
}


@kinds
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("genes", [slice(None), slice(1, None), slice(None, None, 7), slice(20, 23)], ids=str)
def test_a_changed_matrix_is_noticed_on_any_genes(kind, change, genes):
    adata = result(kind)[:, genes].copy()
    assert_array_equal(gpucorrect.corrected(adata), dense(adata.layers["canek"]))
    CHANGES[change](adata)
    with pytest.raises(InputError, match="X has changed"):
        gpucorrect.corrected(adata)


@pytest.mark.parametrize("genes", [slice(None), slice(100, None)], ids=str)
def test_a_reference_is_not_made_from_a_changed_matrix(genes):
    adata = result("log")[:, genes].copy()
    Reference.from_adata(adata)
    adata.X = adata.layers["counts"]
    with pytest.raises(InputError, match="X has changed"):
        Reference.from_adata(adata)


def test_genes_may_be_renamed():
    adata = result("counts").copy()
    adata.var_names = adata.var_names.str.upper()
    assert_array_equal(gpucorrect.corrected(adata, "GENE5"), adata.layers["canek"][:, [5]].toarray())
