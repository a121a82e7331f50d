"""Atlases as people prepare them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from canek_helpers import dense, mixing
from mapping_helpers import atlas, by_type, everything, query, right, spreads

import gpucorrect
from gpucorrect import Reference
from gpucorrect.errors import InputError


def counts():
    adata = everything()
    return adata[adata.obs["batch"] != "batch3"].copy()


def logged(adata, total=1e4):
    sc.pp.normalize_total(adata, target_sum=total)
    sc.pp.log1p(adata)
    return adata


def scaled(adata, **options):
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, **options)
    return adata


def cut(adata):
    return adata[:, np.argsort(-dense(adata.X).var(axis=0))[:300]].copy()


def regressed():
    """As in scanpy's clustering tutorial, which leaves the log values only in raw."""
    adata = logged(counts())
    adata.raw = adata.copy()
    adata = cut(adata)
    adata.X = adata.X.toarray()
    adata.obs["total"] = adata.X.sum(axis=1)
    with warnings.catch_warnings(action="ignore"):
        sc.pp.regress_out(adata, ["total"])
    sc.pp.scale(adata, max_value=10)
    return adata


def integrated(adata):
    """Stands for another method: a PCA in which each batch's mean of each type is moved onto that of all."""
    sc.pp.pca(adata, 20)
    points, keys = pd.DataFrame(adata.obsm["X_pca"]), [adata.obs[key].to_numpy() for key in ("cell_type", "batch")]
    means = points.groupby(keys[0]).transform("mean") - points.groupby(keys).transform("mean")
    adata.obsm["X_other"] = (points + means).to_numpy()
    return adata


PREPARED = {
    "median": lambda: logged(counts(), None),
    "million": lambda: logged(counts(), 1e6),
    "cut counts": lambda: cut(counts()),
    "cut log values": lambda: cut(logged(counts(), None)),
    "scaled": lambda: scaled(logged(counts()), max_value=10),
    "cut and scaled": lambda: scaled(cut(logged(counts(), None)), max_value=10),
    "scaled, not centred": lambda: scaled(logged(counts()), zero_center=False),
    "regressed": regressed,
}


def check_fits(onto, points, **options):
    """Right and confident labels, and each type where the atlas has it, as wide and mixed with it."""
    mapped = Reference.from_adata(onto, label_key="cell_type", **options).map(query(), copy=True)
    assert right(mapped).mean() > 0.98
    assert mapped.obs["canek_confidence"].median() > 0.9
    ours, widths = mapped.obsm["X_canek"], spreads(onto, points)
    gaps = by_type(mapped, ours, lambda cells: cells.mean(axis=0)) - by_type(
        onto, points, lambda cells: cells.mean(axis=0)
    )
    assert (np.linalg.norm(gaps, axis=1) < 0.35 * widths).all()
    assert 0.9 < np.median(spreads(mapped, ours) / widths) < 1.1
    types = np.concatenate([onto.obs["cell_type"], mapped.obs["cell_type"]])
    assert mixing(np.vstack([points, ours]), np.arange(len(types)) < onto.n_obs, types) > 0.8
    return mapped


@pytest.mark.parametrize("how", PREPARED)
def test_any_scale_that_canek_corrected(how):
    onto = gpucorrect.canek(PREPARED[how](), copy=True, expression="none")
    check_fits(onto, onto.obsm["X_canek"])


@pytest.mark.parametrize("how", ["median", "cut and scaled", "regressed"])
def test_an_atlas_of_another_method(how):
    onto = integrated(PREPARED[how]())
    mapped = check_fits(onto, onto.obsm["X_other"], basis="X_other")
    assert gpucorrect.corrected(mapped, counts=True).nnz > 0.8 * mapped.X.nnz


def test_an_atlas_that_was_corrected_with_basis():
    onto = logged(counts())
    sc.pp.pca(onto, 20)
    for expression in ("auto", "none"):
        gpucorrect.canek(onto, basis="X_pca", expression=expression)
        check_fits(onto, onto.obsm["X_canek"])


@pytest.mark.parametrize(
    "options", [{"labels": "cell_type"}, {"batch_key": ["batch", "half"]}, {"flavor": "paper"}], ids=str
)
def test_other_designs(options):
    onto, new = counts(), query()
    onto.obs["half"], new.obs["half"] = np.arange(onto.n_obs) % 2, np.arange(new.n_obs) % 2
    gpucorrect.canek(onto, expression="none", **options)
    check_fits(onto, onto.obsm["X_canek"])
    Reference.from_adata(onto, label_key="cell_type").map(new, ["batch", "half"])
    assert right(new).mean() > 0.98
    assert len(new.uns["canek"]["merges"]) == 2


def test_an_atlas_that_was_cut_after_its_correction():
    check_fits(cut(atlas()), atlas().obsm["X_canek"])


def test_a_single_batch_needs_no_correction():
    onto = counts()
    onto = onto[onto.obs["batch"] == "batch0"].copy()
    assert right(Reference.from_adata(onto, label_key="cell_type").map(query(), copy=True)).mean() > 0.98
    assert not len(onto.obsm)
    sc.pp.pca(logged(onto), 20)
    check_fits(onto, onto.obsm["X_pca"])


@pytest.mark.parametrize("own_scaling", [False, True])
def test_a_scaled_query_stays_in_its_units(own_scaling):
    whole = logged(everything())
    whole = whole if own_scaling else scaled(whole)
    onto, new = (whole[(whole.obs["batch"] == "batch3") == is_query].copy() for is_query in (False, True))
    onto, new = (scaled(onto), scaled(new)) if own_scaling else (onto, new)
    gpucorrect.canek(onto)
    Reference.from_adata(onto, label_key="cell_type").map(new)
    assert right(new).mean() > 0.98
    assert new.layers["canek"].min() < 0


def test_a_layer_stands_in_for_scaled_values_that_cannot_be_undone():
    onto = integrated(regressed())
    onto.layers["log"], onto.raw = onto.raw[:, onto.var_names].X, None
    with pytest.raises(InputError, match="atlas held scaled values"):
        Reference.from_adata(onto, basis="X_other").map(query())
    check_fits(onto, onto.obsm["X_other"], basis="X_other", layer="log")


def test_an_integration_is_never_guessed():
    onto = counts()
    with pytest.raises(InputError, match=r"no correction of genes.*names 3 batches.*basis"):
        Reference.from_adata(onto)
    del onto.obs["batch"]
    onto.obsm["X_scVI"] = atlas().obsm["X_canek"]
    with pytest.raises(InputError, match="'X_scVI', which may be an integration"):
        Reference.from_adata(onto)
    with pytest.raises(InputError, match="'X_scvi' is not in obsm"):
        Reference.from_adata(onto, basis="X_scvi")
    with pytest.raises(InputError, match="key='other'"):
        Reference.from_adata(onto, key="other")
    onto.X = None
    with pytest.raises(InputError, match="no expression matrix"):
        Reference.from_adata(onto, key="scVI")
