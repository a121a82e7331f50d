"""Writing a method's results to an AnnData: all of them, or none."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from anndata import AnnData, ImplicitModificationWarning

from gpucorrect._version import __version__
from gpucorrect.api.corrected import unchanged_check
from gpucorrect.api.expression import Expression
from gpucorrect.api.options import check_choice
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend, Dense, Sparse
from gpucorrect.errors import InputError
from gpucorrect.matrix.corrected import CorrectedMatrix

ExpressionMode = Literal["auto", "dense", "lazy", "none"]

RESULT_FORMAT = 1
DENSE_LIMIT_BYTES = 4 << 30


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
    target = (adata.to_memory(copy=True) if adata.isbacked else adata.copy()) if copy else adata
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImplicitModificationWarning)  # a view becomes an object of its own
        for (attribute, name), value in slots.items():
            if value is not None:
                getattr(target, attribute)[name] = value
            elif name in getattr(target, attribute):
                del getattr(target, attribute)[name]
    return target if copy else None


def _layer(results: Results, expression: Expression, mode: ExpressionMode, key: str) -> Any:
    matrix = expression.matrix
    if mode == "none":
        return None
    if mode == "dense" or (mode == "auto" and 4 * np.prod(matrix.shape) <= DENSE_LIMIT_BYTES):
        return CorrectedMatrix(matrix, results.weights, results.vectors, expression.home).dense()
    check = unchanged_check(results.info["input"], expression.summary.total, matrix.shape[1], key)
    return CorrectedMatrix(matrix, results.weights, results.vectors, expression.home, check).lazy()
