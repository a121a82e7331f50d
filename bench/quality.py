"""Canek's default beside harmonypy on labelled data sets. It prints Markdown tables.

    python bench/quality.py DATA [--seeds 3]

DATA holds NAME.h5ad for each set below, with obs["batch"], obs["cell_type"] and uns["scale"], and with either a matrix
or obsm["X_pca"]. docs/benchmarks.md gives their sources.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import harmonypy
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.metrics import silhouette_score

import gpucorrect

SETS = "baron_mouse ifnb mixology_cells panc8_small villani_dc mesc_sub cell_lines covid_pbmc_pcs".split()  # noqa: SIM905
UNSHARED = {
    "baron_mouse": [("alpha", "delta"), ("delta", "alpha"), ("ductal", "endothelial")],
    "ifnb": [("B", "NK"), ("CD14 Mono", "CD16 Mono"), ("CD8 T", "NK")],
}
METHODS = {"X_harmony": "Harmony", "X_canek": "Canek"}
SPLIT, SPLIT_SIZES = ("baron_mouse", "ifnb", "cell_lines"), (100, 30)
N_DIMS = 30


def prepared(path):
    adata = ad.read_h5ad(path)
    if adata.n_vars and adata.uns["scale"] != "lognorm":
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000, batch_key="batch", subset=True)
    return adata


def corrected_by_both(adata, seeds, key="batch"):
    adata = adata.copy()
    if adata.n_vars:
        sc.pp.pca(adata, 50, mask_var=None)
    for seed in seeds:
        harmony = harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, key, verbose=False, random_state=seed)
        adata.obsm["X_harmony"] = np.asarray(harmony.Z_corr)
        basis = None if adata.n_vars else "X_pca"
        gpucorrect.canek(adata, key, basis=basis, mask_var=None, expression="none", rng=seed)
        yield adata


def scores(adata, seeds, columns, batch_key="batch"):
    options = {"label_key": "cell_type", "before": "X_pca", "n_dims": N_DIMS, "n_scored": adata.n_obs}
    results = corrected_by_both(adata, seeds, batch_key)
    tables = [gpucorrect.metrics.compare(one, list(METHODS), batch_key="batch", **options) for one in results]
    mean = sum(tables) / len(tables)
    return {
        f"{title}, {name}": mean.loc[key, column] for column, title in columns.items() for key, name in METHODS.items()
    }


def scores_in_pieces(adata, size, seeds, columns):
    """The methods see only random pieces of the batches, and are scored on the true ones."""
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    batches = adata.obs.groupby("batch", observed=True)["batch"]
    pieces = batches.cumcount() % (batches.transform("size") / size).round().astype(int)
    adata.obs["piece"] = adata.obs["batch"].astype(str) + "/" + pieces.astype(str)
    return scores(adata, seeds, columns, "piece")


def separation_kept(adata, missing, seeds):
    """Each of the two batches loses one of the two types."""
    lacks = np.where(adata.obs["batch"] == adata.obs["batch"].cat.categories[0], *missing)
    ratios = []
    for one in corrected_by_both(adata[adata.obs["cell_type"].astype(str) != lacks], seeds):
        two = one[one.obs["cell_type"].isin(missing)]
        width = {key: silhouette_score(two.obsm[key][:, :N_DIMS], two.obs["cell_type"]) for key in ["X_pca", *METHODS]}
        ratios.append({name: width[key] / width["X_pca"] for key, name in METHODS.items()})
    return pd.DataFrame(ratios).mean()


def show(title, rows):
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    lines = [[title, *table.columns], ["---"] * (table.shape[1] + 1)]
    lines += [[name, *(f"{value:.3f}" for value in row)] for name, row in table.iterrows()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sets, seeds = {name: prepared(options.data / f"{name}.h5ad") for name in SETS}, range(options.seeds)
    columns = {"mixing": "Mixing", "purity": "Purity", "label_ari": "ARI"}
    show("Set", {name: scores(adata, seeds, columns) for name, adata in sets.items()})
    cases = [(name, types) for name, pairs in UNSHARED.items() for types in pairs]
    show("Types", {f"{name}: {' / '.join(types)}": separation_kept(sets[name], types, seeds) for name, types in cases})
    splits = [(name, size) for name in SPLIT for size in SPLIT_SIZES]
    show("Pieces", {f"{name}, {size}": scores_in_pieces(sets[name], size, seeds, columns) for name, size in splits})
