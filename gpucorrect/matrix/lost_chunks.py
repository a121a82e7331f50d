"""Zarr leaves out chunks of zeros, and so reads a lost chunk as zeros. A sparse matrix shows which it is."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpucorrect.errors import InputError

PLACES_OF_MATRICES = ("X", "raw", "layers", "obsp")
"""Elsewhere, as in a correction's weights, long runs of stored zeros are not rare enough."""


def check_chunks(group: zarr.Group) -> None:
    """`group` is a sparse matrix or an AnnData. Only a store on a file system is looked at."""
    if not isinstance(root := getattr(group.store, "root", None), Path):
        return
    if group.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):
        _check_sparse(group, root / group.path)
    else:
        for name in group if group.basename in PLACES_OF_MATRICES[2:] else PLACES_OF_MATRICES:
            if isinstance(inner := group.get(name), zarr.Group):
                check_chunks(inner)


def _check_sparse(group: Any, folder: Path) -> None:
    absent = {part: _absent(group[part], folder / part) for part in ("data", "indices", "indptr")}
    if not any(absent.values()):
        return
    starts = group["indptr"][...].astype(np.int64)
    lengths, longest = np.diff(starts), group.attrs["shape"][group.attrs["encoding-type"] == "csr_matrix"]
    lost = {
        "data": bool(absent["data"]),
        "indptr": starts[-1] != group["data"].shape[0] or (lengths < 0).any() or (lengths > longest).any(),
        "indices": any(
            np.diff(starts.clip(*ends)).max() > 1 for ends in absent["indices"]
        ),  # a row has position 0 once
    }
    for part in (part for part in lost if lost[part] and absent[part]):
        raise InputError(
            f"{folder / part} is damaged: {len(absent[part]):,} of its chunks are missing. Copy the store again."
        )


def _absent(vector: Any, folder: Path) -> list[tuple[int, int]]:
    """The ranges that have no file."""
    (length,), (step,) = vector.shape, vector.shards or vector.chunks
    firsts = range(0, length, max(step, 1))
    files = (folder / vector.metadata.encode_chunk_key((number,)) for number in range(len(firsts)))
    return [(first, first + step) for first, file in zip(firsts, files, strict=True) if not file.is_file()]
