"""The experiments. Each takes the data folder and a method's name, and returns that method's row of its table."""

import time
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp

from gpucorrect import metrics
from gpucorrect.datasets import simulate
from paper import methods

GOLD = "Gold standard"
N_DIMS = 10
N_VARIABLE_GENES = 2000
KBET_SHARES = (0.05, 0.15, 0.30)
N_SPLITS = 10
# The paper's Table 2 and its batch sizes. The last type is only the point where the two paths start.
TABLE_2 = np.array([[1, 1, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0], [1, 0, 0, 0, 1, 0]])
TABLE_2_CELLS = np.array([1671, 975, 964])
TIMED_CELLS = (10_000, 25_000, 50_000, 100_000)
TIMED_RUNS, SECONDS_PER_SIZE, LONGEST_RUN_SECONDS = 5, 3, 25


def log_normalize(adata):
    adata.X = sp.csr_matrix(adata.X, dtype=np.float32)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def prepare(adata):
    """Log-normalised variable genes. Genes without counts would break ComBat and scaling."""
    adata = log_normalize(adata[:, np.asarray((adata.X > 0).sum(axis=0)).ravel() >= 3].copy())
    if adata.n_vars > N_VARIABLE_GENES:
        sc.pp.highly_variable_genes(adata, n_top_genes=N_VARIABLE_GENES, batch_key="batch", subset=True)
    return adata


@cache
def public(folder, name):
    adata = ad.read_h5ad(folder / f"{name}.h5ad")
    return prepare(adata) if adata.n_vars else adata


def embed(adata, output):
    """The cells with the first dimensions of an output, in `obsm["X"]`."""
    points = output.values if output.is_embedding else methods.pca(output.values, scale=True)
    return ad.AnnData(obs=adata.obs, obsm={"X": np.asarray(points)[:, :N_DIMS]})


def corrected(method, adata):
    return embed(adata, methods.run(method, adata, scale=True))


def paper_scores(cells):
    sizes = [round(share * cells.n_obs / cells.obs["batch"].nunique()) for share in KBET_SHARES]
    return {
        "kBET": metrics.kbet(cells, "X", n_neighbors=sizes, n_scored=cells.n_obs, device="cpu"),
        "Silhouette": metrics.silhouette(cells, "X", "cell_type", n_scored=cells.n_obs, device="cpu"),
    }


def our_scores(cells):
    return metrics.compare(cells, [], before="X", label_key="cell_type", n_scored=cells.n_obs, device="cpu").iloc[0]


def scores(cells):
    ours = our_scores(cells)
    return paper_scores(cells) | {"Mixing": ours["mixing"], "Purity": ours["purity"], "ARI": ours["label_ari"]}


def jurkat(folder, method):
    return scores(corrected(method, public(folder, "cell_lines")))


@cache
def control_cells(folder):
    adata = ad.read_h5ad(folder / "ifnb.h5ad")
    adata = prepare(adata[adata.obs["batch"] == "CTRL"])
    return adata, corrected(methods.UNCORRECTED, adata).obsm["X"]


def pseudo_batches(folder, method):
    adata, original = control_cells(folder)
    rows = []
    for split in range(N_SPLITS):
        adata.obs["batch"] = pd.Categorical(np.random.default_rng(split).permutation(adata.n_obs) % 2)
        before = ad.AnnData(obs=adata.obs, obsm={"X": original})
        after = before if method == methods.UNCORRECTED else corrected(method, adata)
        wanted, found = paper_scores(before), paper_scores(after)
        # As one batch, so that neighbours from both halves count.
        both = ad.AnnData(obs=adata.obs.assign(batch="all"), obsm={"X_pca": original, "X": after.obsm["X"]})
        kept = metrics.compare(both, "X", device="cpu").loc["X", "kept"]
        rows.append({f"{name} error": abs(found[name] - wanted[name]) for name in wanted} | {"Neighbours kept": kept})
    return pd.DataFrame(rows).mean().to_dict()


@cache
def gold_standard():
    composition = TABLE_2 * (TABLE_2_CELLS / TABLE_2.sum(axis=1))[:, None]
    counts = simulate(int(TABLE_2_CELLS.sum()), composition=composition, paths=[(5, 0), (5, 1)], depth=5000, truth=True)
    adata = prepare(counts)
    truth = log_normalize(ad.AnnData(adata.layers.pop("truth"))).X.toarray()
    return adata, truth, paper_scores(embed(adata, methods.Output(truth)))


def simulation(folder, method):
    adata, truth, gold = gold_standard()
    output = methods.Output(truth) if method == GOLD else methods.run(method, adata, scale=True)
    row = scores(embed(adata, output))
    row["Gold error"] = float(np.hypot(*(row[name] - gold[name] for name in gold)))
    if output.is_log_expression and not output.is_embedding:
        # A shift of a gene in all cells is no batch effect, and depends only on which batch is the reference.
        row["Gene error"] = float((methods.dense(output.values) - truth).std(axis=0).mean())
    return row


def interferon(folder, method):
    cells = corrected(method, public(folder, "ifnb"))
    types = {"Mixing, T cells": "CD4 Naive T", "Mixing, monocytes": "CD14 Mono"}
    by_type = {title: our_scores(cells[cells.obs["cell_type"] == name])["mixing"] for title, name in types.items()}
    return scores(cells) | by_type


def pancreas(folder, method):
    return scores(corrected(method, public(folder, "panc8_small")))


@cache
def timed_data(n_cells):
    return log_normalize(simulate(n_cells, composition=[[3, 3, 4]] * 2))


def run_time(folder, method):
    """A size is skipped if, in proportion to the one before, it would take too long."""
    methods.run(method, timed_data(2000), scale=False)
    row, seconds_per_cell = {}, 0
    for n_cells in TIMED_CELLS:
        if seconds_per_cell * n_cells > LONGEST_RUN_SECONDS:
            break
        adata, times = timed_data(n_cells), []
        while len(times) < TIMED_RUNS and sum(times) < SECONDS_PER_SIZE:
            start = time.perf_counter()
            methods.run(method, adata, scale=False)
            times.append(time.perf_counter() - start)
        row[f"{n_cells:,} cells"], seconds_per_cell = np.median(times), np.median(times) / n_cells
    return row


ALL_METHODS = list(methods.METHODS)
EXPERIMENTS = {
    "jurkat": (jurkat, ALL_METHODS),
    "pseudo-batches": (pseudo_batches, ALL_METHODS),
    "simulation": (simulation, [GOLD, *ALL_METHODS]),
    "interferon": (interferon, ALL_METHODS),
    "pancreas": (pancreas, ALL_METHODS),
    "time": (run_time, ALL_METHODS[1:]),
}
