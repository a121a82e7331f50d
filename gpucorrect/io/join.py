"""Several inputs as one AnnData, with genes matched by name."""

from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpucorrect.api.expression import no_matrix, scanpy_records, stored_matrix
from gpucorrect.api.options import listed
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Backend, Block, Indices
from gpucorrect.errors import InputError
from gpucorrect.matrix import open_matrix, worth_holding
from gpucorrect.matrix.source import is_sparse
from gpucorrect.matrix.stored import StoredMatrix, is_stored
from gpucorrect.methods.scale.detection import detect_scale
from gpucorrect.methods.scale.survey import SAMPLED_CELLS, survey
from gpucorrect.progress import logger

FEWEST_SHARED_GENES = 0.1
"""Of the input with the fewest. Below this, the inputs name their genes in different ways."""
SCALE_WORDS = {"counts": "unlogged", "linear": "unlogged", "log": "log", "scaled": "scaled"}


def sample_names(paths: Sequence[Path]) -> list[str]:
    """File names without suffixes, or where those repeat, as in Cell Ranger's output, the folders that differ."""
    routes = [(*path.absolute().parts[:-1], _stem(path.absolute())) for path in paths]
    for level in range(1, min(map(len, routes)) + 1):
        if len(set(names := [route[-level] for route in routes])) == len(routes):
            return names
    common = set.intersection(*map(set, routes))
    names = ["_".join(part for part in route if part not in common) for route in routes]
    return names if len(set(names)) == len(names) and all(names) else [str(path) for path in paths]


def join(samples: dict[str, ad.AnnData]) -> ad.AnnData:
    """What all inputs have is kept, and every column of obs. Large matrices stay on disk, behind a Dask array."""
    parts = list(samples.values())
    genes = _shared_genes({name: part.var_names for name, part in samples.items()})
    outlines = [_outline(part, columns) for part, columns in zip(parts, genes, strict=True)]
    joined = ad.concat(outlines, merge="same", uns_merge="same")
    joined.obs = _joined_obs(samples)
    if all(part.X is not None for part in parts):
        joined.X = _stacked([part.X for part in parts], genes)
    for layer in [name for name in parts[0].layers if name and all(name in part.layers for part in parts)]:
        joined.layers[layer] = _stacked([part.layers[layer] for part in parts], genes)
    if all(part.raw is not None for part in parts):
        columns = _shared_genes({f"{name}.raw": part.raw.var_names for name, part in samples.items()})
        joined.raw = ad.AnnData(
            _stacked([part.raw.X for part in parts], columns), var=parts[0].raw.var.iloc[columns[0]]
        )
    if lost := sorted(set().union(*map(_slots, parts)) - _slots(joined)):
        logger.warning("Left out, as the inputs do not share them: %s.", ", ".join(lost))
    return joined


def check_same_scale(samples: dict[str, ad.AnnData], layer: str | None) -> None:
    """Before the join, which drops what scanpy has noted in only some inputs. An input need not be a batch."""
    examples: dict[str, str] = {}
    for name, part in samples.items():
        if (array := stored_matrix(part, layer)) is None:
            raise no_matrix(part, name)
        if is_stored(array):
            stored = StoredMatrix(array)
            array = stored.tile(*(pieces[0] for pieces in stored.pieces()))
        head = open_matrix(array[:SAMPLED_CELLS], get_backend("cpu"))
        found = survey(head, np.zeros(head.shape[0], np.int64))
        if found.summary.maximum.any() and np.isfinite(found.summary.total).all():
            scale, doubt = detect_scale(found, [name], scanpy_records(part))
            if not doubt:
                examples.setdefault(SCALE_WORDS[scale], name)
    if len(examples) > 1:
        held = " and ".join(f"{name} holds {scale} values" for scale, name in examples.items())
        raise InputError(f"The inputs are on different scales: {held}. Give counts for all of them.")


def _stem(path: Path) -> str:
    if path.is_dir() and path.suffix.lower() != ".zarr":
        return path.name
    if "matrix.mtx" in path.name:
        return path.name.rpartition("matrix.mtx")[0].rstrip("._-") or path.parent.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _shared_genes(names: dict[str, pd.Index]) -> list[Indices]:
    """Each input's columns for the genes that all have, in the order of the first."""
    first, *others = names.values()
    if all(first.equals(other) for other in others):
        return [np.arange(len(first))] * len(names)
    shared, fewest = first, min(map(len, names.values()))
    for sample, genes in names.items():
        if genes.has_duplicates:
            raise InputError(
                f"{sample} has more than one gene named {listed(genes[genes.duplicated()].unique())}, so its genes "
                "cannot be matched to the other inputs by name. Make the names unique."
            )
        if len(shared := shared[shared.isin(genes)]) < max(FEWEST_SHARED_GENES * fewest, 1):
            raise InputError(
                f"{sample} shares only {len(shared):,} genes with the inputs before it. Its genes are named like "
                f"{listed(genes[:3])}, and those of {next(iter(names))} like {listed(first[:3])}."
            )
    if dropped := len(reduce(pd.Index.union, others, first)) - len(shared):
        logger.warning("Kept the %s genes that all inputs have, and left out %s.", f"{len(shared):,}", f"{dropped:,}")
    return [genes.get_indexer(shared) for genes in names.values()]


def _outline(part: ad.AnnData, genes: Indices) -> ad.AnnData:
    """The small elements, which anndata joins."""
    obsm = {name: value for name, value in part.obsm.items() if not is_stored(value)}
    outline = ad.AnnData(obs=part.obs[[]], var=part.var, obsm=obsm, varm=dict(part.varm), uns=part.uns)
    return outline[:, genes]


def _joined_obs(samples: dict[str, ad.AnnData]) -> pd.DataFrame:
    repeated = pd.concat([part.obs[[]] for part in samples.values()]).index.has_duplicates
    frames = [
        part.obs.set_axis(part.obs_names + f"-{name}") if repeated else part.obs for name, part in samples.items()
    ]
    obs = pd.concat(frames).rename_axis(None)
    for name in obs.columns[obs.dtypes == object]:  # noqa: E721
        column = obs[name]
        if pd.api.types.infer_dtype(column) == "boolean":
            obs[name] = column.astype("boolean")
        else:  # text, or labels that are numbers in one input and text in another
            obs[name] = column.map(str, na_action="ignore").astype("category")
    return obs


def _stacked(arrays: list[Any], genes: list[Indices]) -> Any:
    sparse = any(is_sparse(array) or hasattr(array, "group") for array in arrays)
    chosen = [
        None if np.array_equal(some, np.arange(a.shape[1])) else some for a, some in zip(arrays, genes, strict=True)
    ]
    on_disk = sum(StoredMatrix(array).block_bytes for array in arrays if is_stored(array))
    if on_disk and not worth_holding(on_disk):
        import dask.array as da

        return da.concatenate([_lazily(array, columns, sparse) for array, columns in zip(arrays, chosen, strict=True)])
    blocks = []
    for array, columns in zip(arrays, chosen, strict=True):
        block = StoredMatrix(array).read_all() if is_stored(array) else array
        block = sp.csr_matrix(block) if sparse else block
        blocks.append(block if columns is None else block[:, columns])
    if not sparse:
        return np.concatenate(blocks)
    stacked = sp.vstack(blocks, format="csr")
    stacked.sum_duplicates()
    return stacked


def _lazily(array: Any, genes: Indices | None, sparse: bool) -> Any:
    matrix = open_matrix(array, get_backend("cpu"), single_pass=True).with_genes(genes)
    jobs = (matrix.job(span, partial(_in_format, sparse)) for span in matrix.source.spans)
    return matrix.lazy(jobs, _in_format(sparse, matrix.backend, np.empty((0, 0), np.float32)))


def _in_format(sparse: bool, _: Backend, block: Block) -> Block:
    """The indices are sorted in a copy, as choosing genes in another order leaves them unsorted."""
    if not sparse:
        return block
    rows = sp.csr_matrix(block)
    return rows if rows.has_sorted_indices else rows.sorted_indices()


def _slots(adata: ad.AnnData) -> set[str]:
    named = {
        f"{place}[{name!r}]"
        for place in ("layers", "obsm", "varm", "obsp", "varp", "uns")
        for name in getattr(adata, place)
        if name
    }
    return named | ({"raw"} if adata.raw is not None else set())
