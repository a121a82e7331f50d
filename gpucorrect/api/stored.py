"""What every reader of a stored result checks first."""

from collections.abc import Mapping
from typing import Any

from anndata import AnnData

from gpucorrect.errors import InputError

RESULT_FORMAT = 2


def stored_info(adata: AnnData, key: str) -> Any:
    """`uns[key]`, if this version can read it."""
    info = adata.uns.get(key)
    if not isinstance(info, Mapping) or "format" not in info:
        raise InputError(f"There is no correction of genes under key={key!r}: uns lacks it. Run a method first.")
    if int(info["format"]) > RESULT_FORMAT:
        raise InputError(
            f"uns[{key!r}] is a result of format {info['format']}, from gpucorrect {info.get('version', '')}. "
            f"This version reads up to format {RESULT_FORMAT}: upgrade gpucorrect."
        )
    return info
