"""Cell Ranger's .h5 files and matrix folders. Only gene expression is kept, under unique gene symbols."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from anndata.utils import make_index_unique

from gpucorrect.api.options import listed
from gpucorrect.errors import InputError
from gpucorrect.matrix import hdf5
from gpucorrect.resources import require_memory

GENE_EXPRESSION = "Gene Expression"
BYTES_TO_READ_A_VALUE = 24
ADVICE = "Convert it to .h5ad or .zarr on a larger machine, as those are streamed."


def read_tenx_h5(path: Path) -> ad.AnnData:
    with hdf5.open_file(path) as file:
        sizes = [group["data"].size for group in file.values() if hasattr(group, "keys") and "barcodes" in group]
    if not sizes:
        raise InputError(f"{path} is an HDF5 file, but neither an AnnData nor a 10x feature-barcode matrix.")
    require_memory(BYTES_TO_READ_A_VALUE * sum(sizes), f"Reading {path}", ADVICE)
    import scanpy

    return _tidied(scanpy.read_10x_h5(path, gex_only=False), path)


def read_tenx_folder(path: Path) -> ad.AnnData:
    """`path` is the folder or its matrix file. Files may be gzipped or not, and may share a prefix, as on GEO."""
    matrices = [path] if path.is_file() else sorted([*path.glob("*matrix.mtx"), *path.glob("*matrix.mtx.gz")])
    prefixes = {file.name.rpartition("matrix.mtx")[0] for file in matrices}
    if not prefixes:
        inner = sorted(file.parent for file in path.glob("*/matrix.mtx*"))
        hint = f" Did you mean {inner[0]}?" if inner else ""
        raise InputError(f"{path} is neither a Zarr store nor a 10x folder: it has no matrix.mtx(.gz).{hint}")
    if len(prefixes) > 1:
        raise InputError(f"{path} holds several matrices. Pass them as the inputs: {listed(matrices)}.")
    matrix, prefix = matrices[0], prefixes.pop()
    features = _read_list(matrix.parent, prefix, "features.tsv", "genes.tsv")
    barcodes = _read_list(matrix.parent, prefix, "barcodes.tsv")
    n_genes, n_cells, n_values, *_ = scipy.io.mminfo(matrix)
    if (n_genes, n_cells) != (len(features), len(barcodes)):
        raise InputError(
            f"{matrix} has {n_genes:,} rows and {n_cells:,} columns, but beside it are {len(features):,} features "
            f"and {len(barcodes):,} barcodes."
        )
    require_memory(BYTES_TO_READ_A_VALUE * n_values, f"Reading {path}", ADVICE)
    var = pd.DataFrame({"gene_ids": features[0].to_numpy()}, index=features[min(1, features.shape[1] - 1)].to_numpy())
    if features.shape[1] > 2:
        var["feature_types"] = features[2].to_numpy()
    counts = sp.csr_matrix(scipy.io.mmread(matrix, spmatrix=False).T, dtype=np.float32)
    return _tidied(ad.AnnData(counts, obs=pd.DataFrame(index=barcodes[0].to_numpy()), var=var), path)


def _read_list(folder: Path, prefix: str, *names: str) -> pd.DataFrame:
    for file in (folder / f"{prefix}{name}{suffix}" for name in names for suffix in (".gz", "")):
        if file.is_file():
            return pd.read_csv(file, sep="\t", header=None, dtype=str, keep_default_na=False)
    raise InputError(f"{folder} has a matrix, but no {prefix}{names[0]}(.gz).")


def _tidied(adata: ad.AnnData, path: Path) -> ad.AnnData:
    if "feature_types" in adata.var and not (genes := adata.var["feature_types"] == GENE_EXPRESSION).all():
        if not genes.any():
            raise InputError(f"{path} has no gene expression, only {listed(adata.var['feature_types'].unique())}.")
        adata = adata[:, genes.to_numpy()].copy()
    adata.var_names = make_index_unique(adata.var_names)
    adata.X.sum_duplicates()  # sorts the indices once, where each pass would sort a copy
    return adata
