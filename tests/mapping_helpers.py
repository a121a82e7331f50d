"""A simulated atlas of three batches, and the fourth as its query."""

from functools import cache

import numpy as np
from canek_helpers import simulated

import gpucorrect
from gpucorrect import Reference


def everything():
    return simulated(3200, n_batches=4, n_genes=800, n_types=5)


@cache
def atlas(without=""):
    adata = everything()
    adata = adata[(adata.obs["batch"] != "batch3") & (adata.obs["cell_type"] != without)].copy()
    gpucorrect.canek(adata)
    return adata


@cache
def reference(without=""):
    return Reference.from_adata(atlas(without), label_key="cell_type")


def query():
    adata = everything()
    return adata[adata.obs["batch"] == "batch3"].copy()


def right(mapped, column="cell_type", suffix=""):
    return (mapped.obs[f"canek_label{suffix}"].astype(str) == mapped.obs[column].astype(str)).to_numpy()


def by_type(adata, points, function):
    types = adata.obs["cell_type"].to_numpy()
    return np.array([function(points[types == name]) for name in np.unique(types)])


def spreads(adata, points):
    """Each type's root mean square distance from its centre."""
    return by_type(adata, points, lambda cells: np.sqrt(cells.var(axis=0, ddof=1).sum()))
