"""The corrected layer, in the form that was asked for."""

from dataclasses import replace
from typing import Any, Literal

import scipy.sparse as sp

from gpucorrect.api.expression import Expression
from gpucorrect.api.gene_model import GeneModel
from gpucorrect.api.unchanged import unchanged_check
from gpucorrect.matrix import format_of, is_held, snapshot, worth_holding
from gpucorrect.matrix.corrected import CorrectedMatrix
from gpucorrect.progress import logger
from gpucorrect.resources import available_memory, size_text

ExpressionMode = Literal["auto", "dense", "lazy", "none"]

DENSE_LIMIT_BYTES = 4 << 30
WORKING_BYTES = 256 << 20


def make_layer(model: GeneModel, values: Expression, array: Any, mode: ExpressionMode, key: str) -> Any:
    """`array` is the input. Unless that is too large to hold, the layer does not depend on it afterwards."""
    if mode == "none":
        return None
    stored, kind = values.matrix.stored(), format_of(array)
    layer = model.applied_to(stored, values.home, sparse=kind != "dense" and mode != "dense")
    if mode == "dense" or (mode == "auto" and _fits(layer, array)):
        whole = layer.whole(by_columns=kind == "csc" and is_held(array))
        if layer.is_sparse and isinstance(array, sp.sparray):
            return getattr(sp, f"{whole.format}_array")(whole)
        return whole
    if mode == "auto":
        logger.info("layers[%r] is a lazy Dask array, as it would take %s.", key, size_text(layer.nbytes))
    if (own := snapshot(array, stored)) is not None:
        return replace(layer, matrix=replace(layer.matrix, source=own.source)).lazy()
    return replace(layer, check_for=unchanged_check(model, stored.shape[1], key)).lazy()


def _fits(layer: CorrectedMatrix, array: Any) -> bool:
    if layer.home == "cpu" and layer.nbytes + WORKING_BYTES > max(available_memory(), 2 * WORKING_BYTES):
        return False
    if not layer.is_sparse and format_of(array) != "dense":
        return layer.nbytes <= DENSE_LIMIT_BYTES
    return is_held(array) or worth_holding(layer.nbytes)
