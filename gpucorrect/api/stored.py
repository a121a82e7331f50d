"""What every reader of a stored result checks first."""

from collections.abc import Mapping
from typing import Any

from anndata import AnnData

from gpucorrect.backends import get_backend
from gpucorrect.backends.counts import Cell
from gpucorrect.errors import InputError
from gpucorrect.matrix import in_memory

RESULT_FORMAT = 2


def stored_info(adata: AnnData, key: str) -> Any:
    """`uns[key]`, in memory, if this version can read it and all the cells belong to it."""
    info = adata.uns.get(key)
    if not isinstance(info, Mapping) or "format" not in info:
        raise InputError(f"There is no correction of genes under key={key!r}: uns lacks it. Run a method first.")
    info = loaded(info)
    if int(info["format"]) > RESULT_FORMAT:
        raise InputError(
            f"uns[{key!r}] was written by a newer gpucorrect, in format {info['format']}. This version reads up to "
            f"format {RESULT_FORMAT}: upgrade gpucorrect."
        )
    if f"{key}_cells" in adata.obsm and "model" in info:
        cells = get_backend("cpu").asarray(in_memory(adata.obsm[f"{key}_cells"]))
        if cells.shape[1:] != (len(Cell),) or (cells[:, Cell.STAMP] != info["model"].get("stamp")).any():
            raise joined_error(key)
    return info


def joined_error(key: str) -> InputError:
    return InputError(
        f"The cells and genes are not all those of one correction {key!r}, as after joining objects that were "
        "corrected apart. Run the correction again."
    )


def loaded(value: Any) -> Any:
    """anndata's `read_lazy` leaves even the arrays and tables of `uns` on disk."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {name: loaded(item) for name, item in value.items()}
    return value.compute() if hasattr(value, "dask") else value
