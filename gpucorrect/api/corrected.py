"""Corrected expression on demand, from the compact correction."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from gpucorrect.api.expression import describe, stored_matrix
from gpucorrect.api.options import listed
from gpucorrect.backends import device_of, get_backend
from gpucorrect.backends.protocol import Backend, Block, Dense, Indices
from gpucorrect.errors import InputError
from gpucorrect.matrix import open_matrix
from gpucorrect.matrix.corrected import Check, CorrectedMatrix
from gpucorrect.matrix.stored import StoredMatrix, is_stored
from gpucorrect.methods.scale import log_normalized


def corrected(adata: AnnData, genes: Any = None, key: str = "canek") -> Dense:
    """Corrected log expression of any genes, exactly as the dense layer would hold it.

    It works on a saved and reloaded result, and on any subset of its cells or genes.

    Parameters
    ----------
    adata
        A result whose input matrix still holds the values that were corrected.
    genes
        A name, a list of names or positions, or a mask. None means all genes.
    key
        The `key_added` of the correction.

    Returns
    -------
    A dense float32 array of cells x genes, in the order asked for, on the device that holds the input.
    """
    if genes is None:
        matrix = corrected_matrix(adata, key)
        with matrix.matrix.backend.active():
            return matrix.dense()
    columns = _gene_positions(adata.var_names, genes)
    distinct = pd.unique(columns)
    matrix = corrected_matrix(adata, key, distinct)
    backend = matrix.matrix.backend
    with backend.active():
        values = matrix.dense()
        return values if len(distinct) == len(columns) else values[:, backend.asarray(pd.factorize(columns)[0])]


def corrected_matrix(adata: AnnData, key: str, genes: Indices | None = None) -> CorrectedMatrix:
    """The stored correction of `genes`, which are distinct, ready to be computed whole or lazily."""
    slots = {"uns": key, "obsm": f"{key}_weights", "varm": f"{key}_vectors"}
    if missing := [f"{place}[{name!r}]" for place, name in slots.items() if name not in getattr(adata, place)]:
        raise InputError(
            f"There is no correction of genes under key={key!r}: {', '.join(missing)} is missing. "
            "Run a method on the expression matrix first."
        )
    source = adata.uns[key]["input"]
    array = stored_matrix(adata, source.get("layer"))
    if array is None:
        raise InputError(f"{describe(source.get('layer'))} is gone, and the correction is added to it.")
    backend, host = get_backend(device_of(array)), get_backend("cpu")
    totals = host.asarray(_in_memory(adata.obsm[f"{key}_totals"]))[:, 0]
    weights, vectors = _in_memory(adata.obsm[f"{key}_weights"]), _in_memory(adata.varm[f"{key}_vectors"])
    with backend.active():
        matrix = open_matrix(array, backend, single_pass=True).with_genes(genes)
        matrix = log_normalized(matrix, totals) if source["normalized"] else matrix
        vectors = backend.take(backend.asarray(vectors.T), columns=genes)
        check = unchanged_check(source, totals, adata.n_vars, key)
        return CorrectedMatrix(matrix, backend.asarray(weights), vectors, backend.device, check)


def unchanged_check(
    source: Mapping[str, Any], totals: NDArray[np.float64], n_genes: int, key: str
) -> Callable[[slice], Check]:
    """Adding the correction to a matrix that was since normalised or scaled in place would be silently wrong."""
    return lambda span: partial(_check_unchanged, dict(source), totals[span], n_genes == source["genes"], key)


def _check_unchanged(
    source: dict[str, Any], totals: NDArray[np.float64], all_genes: bool, key: str, backend: Backend, block: Block
) -> None:
    now, signed = backend.row_summary(block), source["scale"] == "scaled"
    excess, margin = now.total - totals, 1e-3 * (np.abs(totals) + now.maximum + 1)
    if (
        not np.isfinite(now.total).all()
        or (all_genes and (np.abs(excess) > margin).any())
        or (not signed and (now.negative.any() or (excess > margin).any()))
        or (source["scale"] == "counts" and now.fractional.any())
    ):
        raise InputError(
            f"{describe(source.get('layer'))} has changed since the correction {key!r} was made from it (it held "
            f"{source['scale']} values). Put those values back, or run the correction again."
        )


def _in_memory(array: Any) -> Any:
    if is_stored(array):
        return StoredMatrix(array).read_all()
    return array.compute() if hasattr(array, "dask") else array


def _gene_positions(names: pd.Index, genes: Any) -> Indices:
    wanted = np.atleast_1d(np.asarray(genes if np.isscalar(genes) else list(genes)))
    if wanted.dtype.kind in "biu" or not len(wanted):
        try:
            return np.arange(len(names))[wanted if len(wanted) else []]
        except IndexError as error:
            raise InputError(f"genes does not fit the {len(names):,} genes of the data: {error}.") from error
    positions, missing = names.get_indexer_non_unique(pd.Index(wanted))
    if len(missing):
        raise InputError(f"{len(missing):,} of the genes are not in var_names: {listed(wanted[missing])}.")
    if len(positions) > len(wanted):
        repeated = names[names.duplicated()].intersection(pd.Index(wanted))
        raise InputError(f"More than one gene is named {listed(repeated)}. Ask for them by position.")
    return positions
