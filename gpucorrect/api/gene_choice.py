"""Genes that the user names."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from gpucorrect.api.options import listed
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError


def read_kept_genes(adata: AnnData, keep_genes: Any) -> NDArray[np.bool_]:
    """A mask, from names, positions, a mask, or a column of `var` that holds one."""
    kept = np.zeros(adata.n_vars, bool)
    if isinstance(keep_genes, str) and keep_genes in adata.var.columns and keep_genes not in adata.var_names:
        marks = pd.Series(np.asarray(adata.var[keep_genes], object))
        if not marks.dropna().isin([True, False]).all():
            raise InputError(f"keep_genes: var[{keep_genes!r}] must hold True or False for each gene.")
        keep_genes = marks.isin([True])
    if keep_genes is not None:
        kept[gene_positions(adata.var_names, keep_genes, "keep_genes", repeats=True)] = True
    return kept


def gene_positions(names: pd.Index, genes: Any, option: str, *, repeats: bool = False) -> Indices:
    """From a name, names, positions or a mask. With `repeats`, a name stands for all the genes that have it."""
    wanted = np.atleast_1d(np.asarray(genes if np.isscalar(genes) else list(genes)))
    if wanted.dtype.kind in "biu" or not len(wanted):
        try:
            return np.arange(len(names))[wanted if len(wanted) else []]
        except IndexError as error:
            raise InputError(f"{option} does not fit the {len(names):,} genes of the data: {error}.") from error
    positions, missing = names.get_indexer_non_unique(pd.Index(wanted))
    if len(missing):
        raise InputError(f"{option}: {len(missing):,} of the genes are not in var_names: {listed(wanted[missing])}.")
    if len(positions) > len(wanted) and not repeats:
        repeated = names[names.duplicated()].intersection(pd.Index(wanted))
        raise InputError(f"More than one gene is named {listed(repeated)}. Ask for them by position.")
    return positions
