"""Several inputs as one AnnData, with genes matched by ID or by name."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from gpucorrect.api.expression import no_matrix, scanpy_records, stored_matrix
from gpucorrect.api.genes import gene_ids, gene_keys
from gpucorrect.api.options import listed
from gpucorrect.backends import get_backend
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.io.aligners import MATRIX
from gpucorrect.matrix import open_matrix
from gpucorrect.matrix.stacking import stacked
from gpucorrect.matrix.stored import StoredMatrix, is_stored
from gpucorrect.methods.scale.detection import detect_scale
from gpucorrect.methods.scale.survey import SAMPLED_CELLS, survey
from gpucorrect.progress import logger

FEWEST_SHARED_GENES = 0.1
"""Of the input with the fewest. Below this, the inputs name their genes in different ways."""
SCALE_WORDS = {"counts": "unlogged", "linear": "unlogged", "log": "log", "scaled": "scaled"}


def sample_names(paths: Sequence[Path]) -> list[str]:
    """File names without suffixes, or where those repeat, as in Cell Ranger's output, the folders that differ."""
    routes = [(*path.absolute().parts[:-1], file_stem(path.absolute())) for path in paths]
    for level in range(1, min(map(len, routes)) + 1):
        if len(set(names := [route[-level] for route in routes])) == len(routes):
            return names
    common = set.intersection(*map(set, routes))
    names = ["_".join(part for part in route if part not in common) for route in routes]
    return names if len(set(names)) == len(names) and all(names) else [str(path) for path in paths]


def join(samples: dict[str, ad.AnnData]) -> ad.AnnData:
    """What all inputs have is kept, and every column of obs. Large matrices stay on disk, behind a Dask array."""
    parts = list(samples.values())
    genes = _shared_genes({name: part.var for name, part in samples.items()})
    outlines = [
        _outline(part, columns, parts[0].var_names[genes[0]]) for part, columns in zip(parts, genes, strict=True)
    ]
    joined = ad.concat(outlines, merge="same", uns_merge="same")
    for part, kept in zip(parts, genes, strict=True):
        if gene_ids(joined.var) is None and (ids := gene_ids(part.var)) is not None:
            joined.var["gene_ids"] = ids[kept]
    joined.obs = _joined_obs(samples)
    if all(part.X is not None for part in parts):
        joined.X = stacked([part.X for part in parts], genes)
    for layer in [name for name in parts[0].layers if name and all(name in part.layers for part in parts)]:
        joined.layers[layer] = stacked([part.layers[layer] for part in parts], genes)
    if all(part.raw is not None for part in parts):
        columns = _shared_genes({f"{name}.raw": part.raw.var for name, part in samples.items()})
        joined.raw = ad.AnnData(stacked([part.raw.X for part in parts], columns), var=parts[0].raw.var.iloc[columns[0]])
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


def file_stem(path: Path) -> str:
    if path.is_dir() and path.suffix.lower() != ".zarr":
        return path.name
    if found := MATRIX.fullmatch(path.name):
        return found[1].rstrip("._-") or path.parent.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _shared_genes(tables: dict[str, pd.DataFrame]) -> list[Indices]:
    """Each input's columns for the genes that all have, in the order of the first."""
    names = dict(zip(tables, gene_keys(list(tables.values())), strict=True))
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


def _outline(part: ad.AnnData, genes: Indices, names: pd.Index) -> ad.AnnData:
    """The small elements, which anndata joins."""
    obsm = {name: value for name, value in part.obsm.items() if not is_stored(value)}
    outline = ad.AnnData(obs=part.obs[[]], var=part.var, obsm=obsm, varm=dict(part.varm), uns=part.uns)[:, genes].copy()
    outline.var_names = names
    return outline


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


def _slots(adata: ad.AnnData) -> set[str]:
    named = {
        f"{place}[{name!r}]"
        for place in ("layers", "obsm", "varm", "obsp", "varp", "uns")
        for name in getattr(adata, place)
        if name
    }
    return named | ({"raw"} if adata.raw is not None else set())
