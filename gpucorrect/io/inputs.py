"""Opening what the command line is given."""

from pathlib import Path

import anndata as ad


def read_input(path: str | Path, *, lazy: bool = False) -> ad.AnnData:
    """Open a data set. With `lazy`, its matrices stay on disk where the format allows."""
    path = Path(path)
    return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path, backed="r" if lazy else None)
