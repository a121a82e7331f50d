"""Scores scAEQN over seeds on each .h5ad file given, which needs obs["batch"] and obs["cell_type"].

python bench/scaeqn_quality.py DATA/brain.h5ad DATA/baron_mouse.h5ad [--flavor paper] [--false-markers beta]
"""

import time
import warnings
from pathlib import Path

import anndata as ad
import click
import numpy as np
import pandas as pd
import scanpy as sc

import gpucorrect

SCORES = ["label_ari", "mixing", "purity"]


def logged_input(adata):
    values = adata.X.toarray() if hasattr(adata.X, "toarray") else adata.X
    normalized = adata.uns["scaeqn"]["input"]["normalized"]
    return np.log1p(values / values.sum(axis=1, keepdims=True) * 1e4) if normalized else values


def worst_profile(adata):
    """The lowest correlation, over cell types, of the mean corrected profile with the mean input profile."""
    types = adata.obs["cell_type"].to_numpy()
    before, after = (
        pd.DataFrame(x).groupby(types).mean() for x in (logged_input(adata), gpucorrect.corrected(adata, key="scaeqn"))
    )
    return before.corrwith(after, axis=1).min()


def one_run(adata, flavor, seed):
    start = time.process_time()
    gpucorrect.scaeqn(adata, flavor=flavor, rng=seed)
    extra = {"steps": len(adata.uns["scaeqn"]["loss"]), "CPU seconds": time.process_time() - start}
    if flavor == "anchored":
        extra["worst profile"] = worst_profile(adata)
    table = gpucorrect.metrics.compare(adata, "scaeqn", label_key="cell_type", n_dims=30)[SCORES]
    return table.iloc[0], {**table.iloc[1], **extra}


def n_markers(values, in_first, method):
    cells = ad.AnnData(values, obs={"half": pd.Categorical(np.where(in_first, "a", "b"))})
    sc.tl.rank_genes_groups(cells, "half", groups=["a"], method=method)
    return int((cells.uns["rank_genes_groups"]["pvals_adj"]["a"] < 0.05).sum())


def false_markers(adata, cell_type, seeds):
    """Mean number of genes with an adjusted p below 0.05 between two halves of one type."""
    of_type = (adata.obs["cell_type"] == cell_type).to_numpy()
    first_batch = (adata.obs["batch"] == adata.obs["batch"].iloc[0]).to_numpy()
    rows = []
    for seed in range(seeds):
        half = np.random.default_rng(seed).random(adata.n_obs) < 0.5
        adata.obs["half"] = half
        real, random = (gpucorrect.scaeqn(adata, key, rng=seed, copy=True) for key in ("batch", "half"))
        cases = {
            "random halves": (real, half),
            "random halves, corrected as batches": (random, half),
            "the real batches": (real, first_batch),
        }
        for case, (result, in_first) in cases.items():
            for name, values in {"input": logged_input(result), "layer": result.layers["scaeqn"]}.items():
                for method in ("t-test", "wilcoxon"):
                    rows.append((case, method, name, n_markers(values[of_type], in_first[of_type], method)))
    table = pd.DataFrame(rows, columns=["groups", "test", "values", "genes"])
    return table.pivot_table("genes", "groups", ["test", "values"], sort=False)


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--flavor", type=click.Choice(["anchored", "paper"]), default="anchored")
@click.option("--seeds", default=5)
@click.option("--false-markers", "cell_type", help="Instead, count markers between halves of this cell type.")
def main(files, flavor, seeds, cell_type):
    warnings.simplefilter("ignore")
    for file in files:
        adata = ad.read_h5ad(file)
        if cell_type:
            table = false_markers(adata, cell_type, seeds)
        else:
            before, after = zip(*(one_run(adata, flavor, seed) for seed in range(seeds)), strict=True)
            table = pd.DataFrame(after).agg(["mean", "std", "min", "max"])
            table.loc["uncorrected"] = before[0]
        click.echo(f"\n{file.stem}\n{table.round(3).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
