"""How near corrected expression comes to a known truth, beside ComBat, ComBat-seq and scVI.

    python bench/expression_truth.py FOLDER [--methods canek,ComBat] [--sets mixology] [--mixology FILE] [--earlier DIR]

ComBat-seq needs inmoose, and scVI needs scvi-tools. "additive" is the layer of an earlier checkout, named by --earlier.
Each peer's output is kept in FOLDER and used again. No method sees the cell types.

Errors are root mean squares over genes, in natural logarithms:

profile       of each type in each batch, against the type's batch-free profile. No method can know the factor that all
              batches share, so one factor for each gene is fitted and taken out.
same cells    the same, against those very cells without the batch effect. Evening out their sampling noise is an error.
fold change   between each pair of types, over the cells of all batches.

All are read in two ways: "sum" takes the logarithm of the mean, as a pseudobulk does, and "mean log" the mean of the
log values, as a dot plot does. scVI gives rates, with no zeros, which only suit the first.

The cell lines of mixology have no batch-free measurement. Each batch loses one line, and the truth of a fold change
is its mean within the complete batches. A profile's error is its distance from the same line in the other batches.
"""

import itertools
import os
import subprocess
import sys
import warnings
from pathlib import Path

import anndata as ad
import click
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp

import gpucorrect

UNEVEN = [[8, 4, 1, 1, 2, 1], [1, 8, 4, 1, 1, 2], [2, 1, 8, 4, 1, 1], [1, 1, 1, 8, 4, 4]]
UNSHARED = [[1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 0], [1, 0, 1, 1, 0, 0], [1, 1, 0, 1, 0, 1]]
SIMULATIONS = {
    "like mixes": {},
    "unlike mixes": {"composition": UNEVEN},
    "unshared types": {"composition": UNSHARED},
    "strong type effects": {"type_batch_effect": 0.4},
    "no type effects": {"type_batch_effect": 0},
    "depths 500 to 4,000": {"depth": [500, 1000, 2000, 4000], "composition": UNEVEN},
    "30 small batches": {"n_batches": 30},
}
EARLIER = """
import sys, anndata, gpucorrect, numpy
adata = anndata.read_h5ad(sys.argv[1])
gpucorrect.canek(adata, expression="dense")
numpy.save(sys.argv[2], adata.layers["canek"])
"""


def dense(values):
    return values.toarray() if sp.issparse(values) else np.asarray(values)


def logged(counts, totals=None):
    counts = dense(counts).astype(np.float64)
    return np.log1p(counts * 1e4 / np.maximum(counts.sum(axis=1) if totals is None else totals, 1e-9)[:, None])


def ours(method):
    return lambda adata, **_: dense(method(adata, copy=True, device="cpu").layers[method.__name__])


def additive(adata, folder, earlier):
    adata.write_h5ad(folder / "input.h5ad")
    command = [sys.executable, "-c", EARLIER, folder / "input.h5ad", folder / "output.npy"]
    subprocess.run(command, check=True, cwd=earlier, env={**os.environ, "PYTHONPATH": str(earlier)})
    return np.load(folder / "output.npy")


def combat(adata, **_):
    values = ad.AnnData(before := logged(adata.X), obs=adata.obs)
    sc.pp.combat(values)
    return np.where(np.isfinite(values.X), values.X, before)


def combat_seq(adata, **_):
    from inmoose.pycombat import pycombat_seq

    return logged(pycombat_seq(dense(adata.X).T.astype(np.int64), adata.obs["batch"].cat.codes.tolist()).T)


def scvi_decoded(adata, **_):
    import scvi

    scvi.settings.seed = 0
    scvi.model.SCVI.setup_anndata(adata, batch_key="batch")
    model = scvi.model.SCVI(adata)
    model.train(accelerator="cpu", enable_progress_bar=False, logger=False)
    batches = list(adata.obs["batch"].cat.categories)
    return np.log1p(model.get_normalized_expression(transform_batch=batches, library_size=1e4, return_numpy=True))


OURS = {"canek": ours(gpucorrect.canek), "scAEQN": ours(gpucorrect.scaeqn)}
PEERS = {
    "none": lambda adata, **_: logged(adata.X),
    "additive": additive,
    "ComBat": combat,
    "ComBat-seq": combat_seq,
    "scVI": scvi_decoded,
}


def means(values, reading, *keys):
    frame = pd.DataFrame(np.expm1(values) if reading == "sum" else values)
    frame = frame.groupby([np.asarray(key) for key in keys]).mean()
    return np.log1p(frame.clip(lower=0)) if reading == "sum" else frame


def rms(errors, weights=None):
    return float(np.sqrt(np.average(np.mean(np.square(errors), axis=1), weights=weights)))


def fold_changes(profiles):
    return pd.DataFrame(
        {(a, b): profiles.loc[a] - profiles.loc[b] for a, b in itertools.combinations(profiles.index, 2)}
    ).T


def errors_in_simulation(values, adata, reading):
    types, batches, truth = adata.obs["cell_type"], adata.obs["batch"], logged(adata.layers["truth"])
    if reading == "sum":
        factors = (np.expm1(values).mean(axis=0).clip(0) + 1e-3) / (np.expm1(truth).mean(axis=0) + 1e-3)
        truth = np.log1p(np.expm1(truth) * factors)
    else:
        truth = truth + (values - truth).mean(axis=0)
    left = means(values, reading, types, batches) - means(truth, reading, types, batches)
    sizes = adata.obs.groupby([np.asarray(types), np.asarray(batches)]).size()
    found, true = (fold_changes(means(one, reading, types)) for one in (values, truth))
    pooled = means(values, reading, types, batches).sub(means(truth, reading, types), level=0)
    return {"profile": rms(pooled, sizes), "same cells": rms(left, sizes), "fold change": rms(found - true)}


def mixology(path):
    """Counts, recovered from the log values, without one line in each batch; and the complete data."""
    whole = ad.read_h5ad(path)
    linear = np.expm1(dense(whole.X))
    whole.X = sp.csr_matrix(np.rint(linear / np.where(linear > 0, linear, np.inf).min(axis=1, keepdims=True)))
    lines = ["H1975", "A549", "H838", "HCC827", "H2228"]
    lost = whole.obs["batch"].map(dict(zip(whole.obs["batch"].cat.categories, lines, strict=True))).astype(str)
    return whole[whole.obs["cell_type"].astype(str) != lost].copy(), whole


def errors_in_mixology(values, adata, reading, whole):
    types, batches = adata.obs["cell_type"], adata.obs["batch"]
    complete = means(logged(whole.X), reading, whole.obs["batch"], whole.obs["cell_type"])
    true = pd.concat(fold_changes(complete.loc[batch]) for batch in batches.unique()).groupby(level=[0, 1]).mean()
    profiles = means(values, reading, types, batches)
    left = profiles - profiles.groupby(level=0).transform("mean")
    return {"profile": rms(left), "fold change": rms(fold_changes(means(values, reading, types)) - true)}


def corrected(name, method, adata, folder, earlier):
    blind, path = ad.AnnData(adata.X.copy()), folder / f"{name}-{method}.npy"
    blind.obs["batch"] = pd.Categorical(adata.obs["batch"].tolist())
    if method in OURS:
        return OURS[method](blind)
    if not path.exists():
        np.save(path, PEERS[method](blind, folder=folder, earlier=earlier).astype(np.float32))
    return np.load(path)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--methods", default=",".join([*PEERS, *OURS]))
@click.option("--sets", multiple=True, type=click.Choice([*SIMULATIONS, "mixology"]))
@click.option("--mixology", "mixology_file", type=click.Path(exists=True))
@click.option("--earlier", type=click.Path(exists=True, path_type=Path, resolve_path=True))
def main(folder, methods, sets, mixology_file, earlier):
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    methods, rows = [name for name in methods.split(",") if earlier or name != "additive"], {}
    for name in sets or [*SIMULATIONS, *(["mixology"] if mixology_file else [])]:
        if name == "mixology":
            adata, *more = mixology(mixology_file)
        else:
            options = {"n_batches": 4, "n_genes": 1000, "truth": True, **SIMULATIONS[name]}
            adata, more = gpucorrect.datasets.simulate(3000, **options), []
        score = errors_in_mixology if more else errors_in_simulation
        for method in methods:
            values = corrected(name, method, adata, folder, earlier).astype(np.float64)
            for reading in "sum", "mean log":
                for error, value in score(values, adata, reading, *more).items():
                    rows.setdefault((error, reading, name), {})[method] = value
    table = pd.DataFrame(rows).T
    if "canek" in table and (peers := [name for name in PEERS if name in table]):
        table["canek / best peer"] = table["canek"] / table[peers].min(axis=1)
    for (error, reading), part in table.groupby(level=[0, 1], sort=False):
        click.echo(f"\n{error}, {reading}\n{part.droplevel([0, 1]).round(3).to_string()}")


if __name__ == "__main__":
    main()
