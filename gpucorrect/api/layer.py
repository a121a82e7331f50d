"""The corrected layer, in the form that was asked for."""

from dataclasses import replace
from typing import Any, Literal

import scipy.sparse as sp

from gpucorrect.api.expression import Expression
from gpucorrect.api.gene_model import GeneModel
from gpucorrect.api.unchanged import unchanged_check
from gpucorrect.backends import device_of, get_backend
from gpucorrect.errors import DeviceError
from gpucorrect.matrix import format_of, is_held, snapshot, worth_holding
from gpucorrect.matrix.corrected import CorrectedMatrix
from gpucorrect.progress import logger
from gpucorrect.resources import available_memory, require_memory, size_text

ExpressionMode = Literal["auto", "dense", "lazy", "none"]

DENSE_LIMIT_BYTES = 4 << 30
WORKING_BYTES = 256 << 20


def require_dense_room(array: Any) -> None:
    """Refuse a dense layer that fits neither beside `array` nor on the host."""
    if array is not None and not get_backend(device_of(array)).has_room(need := 4 * array.shape[0] * array.shape[1]):
        purpose = "A dense layer of {:,} cells x {:,} genes".format(*array.shape)
        require_memory(need, purpose, "Use expression='auto', or 'none' and gpucorrect.corrected with fewer genes.")


def make_layer(model: GeneModel, values: Expression, array: Any, mode: ExpressionMode, key: str) -> Any:
    """`array` is the input. Unless that is too large to hold, the layer does not depend on it afterwards."""
    if mode == "none":
        return None
    stored, kind = values.matrix.stored(), format_of(array)
    stored.backend.release()
    layer = model.applied_to(stored, values.home, sparse=kind != "dense" and mode != "dense")
    if mode == "dense" or (mode == "auto" and _worth_making(layer, array)):
        if layer.home != "cpu" and (whole := _on_its_gpu(layer)) is not None:
            return whole
        if mode == "dense" or _fits_on_host(layer):
            if layer.home != "cpu":
                logger.warning("layers[%r] is on the host: %s has no room for %s.", key, layer.home, _size(layer))
            whole = replace(layer, home="cpu").whole(by_columns=kind == "csc" and is_held(array))
            as_array = layer.is_sparse and isinstance(array, sp.sparray)
            return getattr(sp, f"{whole.format}_array")(whole) if as_array else whole
    if mode == "auto":
        logger.info("layers[%r] is a lazy Dask array, as it would take %s.", key, _size(layer))
    if (own := snapshot(array, stored)) is not None:
        return replace(layer, matrix=replace(layer.matrix, source=own.source)).lazy()
    return replace(layer, check_for=unchanged_check(model, stored.shape[1], key)).lazy()


def _size(layer: CorrectedMatrix) -> str:
    return size_text(layer.nbytes)


def _worth_making(layer: CorrectedMatrix, array: Any) -> bool:
    if not layer.is_sparse and format_of(array) != "dense":
        return layer.nbytes <= DENSE_LIMIT_BYTES
    return is_held(array) or worth_holding(layer.nbytes)


def _fits_on_host(layer: CorrectedMatrix) -> bool:
    return layer.nbytes + WORKING_BYTES <= max(available_memory(), 2 * WORKING_BYTES)


def _on_its_gpu(layer: CorrectedMatrix) -> Any:
    """None if there is no room. Sparse blocks are held until they are stacked, and their size is only an estimate."""
    home = get_backend(layer.home)
    if not home.has_room(layer.nbytes * (1 + layer.is_sparse) + home.chunk_bytes()):
        return None
    try:
        return layer.whole()
    except DeviceError:
        return None
