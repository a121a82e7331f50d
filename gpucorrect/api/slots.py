"""Writing a method's results to an AnnData: all of them, or none."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal

from anndata import AnnData, ImplicitModificationWarning

from gpucorrect._version import __version__
from gpucorrect.api.corrected import unchanged_check
from gpucorrect.api.expression import Expression, stored_matrix
from gpucorrect.api.options import check_choice
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend, Dense, Sparse
from gpucorrect.errors import InputError
from gpucorrect.matrix import worth_holding
from gpucorrect.matrix.corrected import CorrectedMatrix
from gpucorrect.matrix.stored import StoredMatrix, is_stored
from gpucorrect.progress import logger
from gpucorrect.resources import available_memory, size_text

ExpressionMode = Literal["auto", "dense", "lazy", "none"]

RESULT_FORMAT = 1
DENSE_LIMIT_BYTES = 4 << 30
WORKING_BYTES = 256 << 20


@dataclass(frozen=True)
class Results:
    embedding: Dense
    info: dict[str, Any]
    """Goes to `uns`, beside what every method records."""
    weights: Sparse | None = None
    vectors: Dense | None = None
    """Components x genes."""


def check_outputs(key: str, mode: ExpressionMode, *, layer: str | None, basis: str | None = None) -> None:
    """Refuse, before any work, outputs that could not be saved or that would replace the input."""
    check_choice("expression", mode, ("auto", "dense", "lazy", "none"))
    if not isinstance(key, str) or not key.strip(".") or "/" in key:
        raise InputError(f"key_added must be a name without '/', not {key!r}.")
    if layer == key or basis == f"X_{key}":
        raise InputError(f"key_added={key!r} would write the result over its own input. Choose another key.")


def record(backend: Backend, params: dict[str, Any], expression: Expression | None) -> dict[str, Any]:
    """What every method records in `uns`. Unset options are left out, as not every reader of .h5ad knows None."""
    info = {
        "format": RESULT_FORMAT,
        "version": __version__,
        "device": backend.device,
        "providers": dict(backend.providers),
        "params": {name: value for name, value in params.items() if value is not None},
    }
    if expression is not None:
        source = {} if expression.layer is None else {"layer": expression.layer}
        n_genes = expression.matrix.shape[1]
        info["input"] = {**source, "scale": expression.scale, "normalized": expression.normalized, "genes": n_genes}
    return info


def write_results(
    adata: AnnData,
    key: str,
    results: Results,
    expression: Expression | None,
    mode: ExpressionMode,
    *,
    home: str,
    copy: bool,
) -> AnnData | None:
    """Slots that an earlier call wrote under `key`, and this one does not, are removed."""
    place = get_backend(home).asarray
    slots: dict[tuple[str, str], Any] = {
        ("obsm", f"X_{key}"): place(results.embedding),
        ("obsm", f"{key}_weights"): None if results.weights is None else place(results.weights),
        ("obsm", f"{key}_totals"): None,
        ("varm", f"{key}_vectors"): None,
        ("layers", key): None,
        ("uns", key): results.info,
    }
    if expression is not None and results.vectors is not None:
        slots["obsm", f"{key}_totals"] = expression.summary.total[:, None]
        slots["varm", f"{key}_vectors"] = get_backend(expression.home).asarray(results.vectors).T
        slots["layers", key] = _layer(results, expression, mode, key)
    return write_slots(adata, slots, copy=copy)


def write_slots(adata: AnnData, slots: dict[tuple[str, str], Any], *, copy: bool) -> AnnData | None:
    """Set each (attribute, name), or remove it where the value is None."""
    if adata.isbacked and adata.is_view and not copy:
        raise InputError("A subset of a backed AnnData cannot take results. Pass copy=True, or subset.to_memory().")
    target = _copy(adata) if copy else adata
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImplicitModificationWarning)  # a view becomes an object of its own
        for (attribute, name), value in slots.items():
            if value is not None:
                getattr(target, attribute)[name] = value
            elif name in getattr(target, attribute):
                del getattr(target, attribute)[name]
    return target if copy else None


def _copy(adata: AnnData) -> AnnData:
    """anndata cannot copy matrices that are on disk. Here small ones are read, and large ones become Dask arrays."""
    if not adata.isbacked and (adata.is_view or not any(map(is_stored, [adata.X, *adata.layers.values()]))):
        return adata.copy()
    parts: dict[str, Any] = {
        name: {key: _detached(value) for key, value in getattr(adata, name).items() if key is not None}
        for name in ("obsm", "varm", "obsp", "varp", "layers")
    }
    if (raw := adata.raw) is not None:
        parts["raw"] = {"X": _detached(raw.X), "var": raw.var.copy(), "varm": dict(raw.varm.copy())}
    matrix = _detached(stored_matrix(adata, None))
    return AnnData(matrix, obs=adata.obs.copy(), var=adata.var.copy(), uns=deepcopy(dict(adata.uns)), **parts)


def _detached(array: Any) -> Any:
    if not is_stored(array):
        return None if array is None else array.copy()
    stored = StoredMatrix(array)
    return stored.read_all() if worth_holding(stored.block_bytes) else stored.to_dask()


def _layer(results: Results, expression: Expression, mode: ExpressionMode, key: str) -> Any:
    if mode == "none":
        return None
    layer = CorrectedMatrix(expression.matrix, results.weights, results.vectors, expression.home)
    if mode == "dense" or (mode == "auto" and layer.nbytes <= DENSE_LIMIT_BYTES and _has_room(layer)):
        return layer.dense()
    if mode == "auto":
        logger.info("layers[%r] is a lazy Dask array, as it would take %s.", key, size_text(layer.nbytes))
    check = unchanged_check(results.info["input"], expression.summary.total, expression.matrix.shape[1], key)
    return replace(layer, check_for=check).lazy()


def _has_room(layer: CorrectedMatrix) -> bool:
    return layer.home != "cpu" or layer.nbytes + WORKING_BYTES <= max(available_memory(), 2 * WORKING_BYTES)
