"""Mapping beside symphonypy and scanpy's ingest, and how far its results can be trusted. It prints Markdown tables.

    python bench/mapping.py errors DATA     each batch of each set is left out in turn, and mapped onto the rest
    python bench/mapping.py speed DATA      the largest batch of each set, and a simulated query
    python bench/mapping.py trust DATA      confidence, spread, sorted queries and types that the atlas lacks
    python bench/mapping.py atlases DATA    one query onto its atlas, prepared in several ways
    python bench/mapping.py stream FOLDER   a million simulated cells from disk; needs 25 GB in FOLDER

cases.py says what DATA holds. The peers need `pip install symphonypy "pynndescent<0.6" "umap-learn<0.6"`.
"""

import argparse
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from mapping_methods import METHODS, add_picture, canek_reference, pca
from out_of_core import run, simulate
from sklearn.metrics import roc_auc_score

import gpucorrect
from gpucorrect.io import read_input

SETS = [
    "baron_mouse",
    "ifnb",
    "kang_donors",
    "panc8_small",
    "gastrulation_chimera",
    "velmeshev_nuclei",
    "mixology_cells",
    "mesc_sub",
    "villani_dc",
    "brain",
    "SimBatches",
]
LACKING = {
    "kang_donors": ["Dendritic cells", "FCGR3A+ Monocytes", "NK cells", "B cells"],
    "ifnb": ["DC", "CD16 Mono", "NK"],
    "baron_mouse": ["delta", "ductal", "endothelial"],
    "panc8_small": ["delta", "acinar"],
    "gastrulation_chimera": ["Endothelium"],
    "velmeshev_nuclei": ["Microglia"],
    "mixology_cells": ["H838"],
}
SORTED = ["kang_donors", "ifnb", "baron_mouse"]
FEWEST_OF_A_TYPE, FEWEST_NEW, MOST_FOLDS_LACKING = 30, 5, 8
MOST_MEMORY = 4 << 30


def folds(adata):
    """Atlas and query, largest query first."""
    for batch in adata.obs["batch"].value_counts().index:
        held = adata.obs["batch"] == batch
        yield adata[~held].copy(), adata[held].copy()


def public(options):
    return ((name, ad.read_h5ad(options.folder / f"{name}.h5ad")) for name in options.sets)


def right(labels, query):
    return labels.astype(str).to_numpy() == query.obs["cell_type"].astype(str).to_numpy()


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def show(table, digits=2):
    rows = [[table.index.name or "", *map(str, table.columns)], ["---", *["--:"] * table.shape[1]]]
    rows += [[str(name), *(f"{value:.{digits}f}" for value in row)] for name, row in table.iterrows()]
    print("", *(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


def error_floor(adata):
    """With a random fifth of the cells left out in turn, so that the atlas has the query's own batches."""
    parts, wrong = np.random.default_rng(0).permutation(adata.n_obs) % 5, []
    for part in range(5):
        query = adata[parts == part].copy()
        wrong.extend(~right(METHODS["gpucorrect"](adata[parts != part].copy(), False)(query), query))
    return 100 * np.mean(wrong)


def errors(options):
    """Percent of wrong labels, among the cells whose type the atlas has."""
    rows = {}
    for name, adata in public(options):
        wrong = {method: [] for method in METHODS}
        for atlas, query in folds(adata):
            known = query.obs["cell_type"].isin(atlas.obs["cell_type"].unique()).to_numpy()
            for method, prepare in METHODS.items():
                wrong[method].extend(~right(prepare(atlas, False)(query), query)[known])
        rows[name] = {method: 100 * np.mean(cells) for method, cells in wrong.items()}
        print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame(rows).T
    table["ratio"] = table["gpucorrect"] / table.drop(columns="gpucorrect").min(axis=1)
    show(table.assign(floor=[error_floor(adata) for _, adata in public(options)]))


def speed(options):
    """Seconds to prepare the atlas, and to map: the better of two calls, after all methods have been compiled."""
    cases = [(name, *next(folds(adata))) for name, adata in public(options)]
    for n_cells in options.simulated:
        adata = gpucorrect.datasets.simulate(n_cells + 20_000, 10, n_types=12, depth=600)
        cases.append((f"{n_cells:,} simulated", adata[:20_000].copy(), adata[20_000:].copy()))
    rows = {}
    warm = gpucorrect.datasets.simulate(10_000, 2, n_genes=200)
    for prepare in METHODS.values():
        prepare(warm[:9000].copy(), options.picture)(warm[9000:].copy())
    for name, atlas, query in cases:
        rows[name] = {"cells": query.n_obs}
        for method, prepare in METHODS.items():
            mapped, rows[name][f"{method}, atlas"] = timed(prepare, atlas, options.picture)
            first = timed(mapped, query)[1]
            rows[name][method] = first if first > 2 else min(first, timed(mapped, query)[1])
        print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame(rows).T
    for suffix in ("", ", atlas"):
        times = table[[f"{method}{suffix}" for method in METHODS]]
        show(times.assign(**{"speed-up": times.iloc[:, 1:].min(axis=1) / times.iloc[:, 0]}))


def width(points):
    return np.sqrt(points.var(axis=0, ddof=1).sum())


def trust(options):
    cells, spreads, alone, lacking = [], [], [], []
    for name, adata in public(options):
        for number, (atlas, query) in enumerate(folds(adata)):
            reference, types = canek_reference(atlas), query.obs["cell_type"].astype(str).to_numpy()
            mapped, model = reference.map(query, expression="none", copy=True), reference.contents.model
            correct, theirs = right(mapped.obs["canek_label"], query), model.columns[0].names[model.columns[0].codes]
            cells.append(pd.DataFrame({"set": name, "right": correct, "confidence": mapped.obs["canek_confidence"]}))
            for kind in np.unique(types):
                own = types == kind
                if min(own.sum(), (theirs == kind).sum()) >= FEWEST_OF_A_TYPE // 2:
                    ratio = width(mapped.obsm["X_canek"][own]) / width(model.frozen.points[theirs == kind])
                    spreads.append((name, ratio))
                if name in SORTED and own.sum() >= FEWEST_OF_A_TYPE:
                    labels = reference.map(query[own].copy(), expression="none", copy=True).obs["canek_label"]
                    alone.append((f"{name}: {kind}", correct[own].mean(), (labels == kind).mean()))
                if kind in LACKING.get(name, []) and own.sum() >= FEWEST_NEW and number < MOST_FOLDS_LACKING:
                    without = canek_reference(atlas[atlas.obs["cell_type"] != kind])
                    sure = without.map(query, expression="none", copy=True).obs["canek_confidence"]
                    lacking.append((f"{name}: {kind}", roc_auc_score(own, -sure), sure[own].median()))

    cells = pd.concat(cells)
    near, ratios = cells[cells["confidence"].between(0.85, 0.95)].groupby("set"), pd.DataFrame(spreads).groupby(0)[1]
    columns = {"right at 0.9": near["right"].mean(), "cells at 0.9": near.size()}
    columns |= {f"spread, {share:.0%}": ratios.quantile(share) for share in (0.1, 0.5, 0.9)}
    show(cells.groupby("set", sort=False).mean().assign(**columns))
    bins = pd.cut(cells["confidence"], [0, 0.2, 0.5, 0.7, 0.85, 0.95, 0.99, 1], include_lowest=True)
    show(cells.groupby(bins, observed=True)[["confidence", "right"]].mean(), 3)
    show(pd.DataFrame(alone, columns=["type", "in its batch", "alone"]).groupby("type").mean())
    show(pd.DataFrame(lacking, columns=["type", "AUC", "median confidence"]).groupby("type").mean())


def prepared(counts, total, cut=False, scale=False):
    atlas = counts.copy()
    sc.pp.normalize_total(atlas, target_sum=total)
    sc.pp.log1p(atlas)
    if cut:
        sc.pp.highly_variable_genes(atlas, n_top_genes=min(2000, atlas.n_vars // 2), subset=True)
    if scale:
        sc.pp.scale(atlas, max_value=10)
    return atlas


def with_harmony(atlas):
    import harmonypy

    pca(atlas, 30)
    points = atlas.obsm["X_pca"]
    if atlas.obs["batch"].nunique() > 1:
        points = np.asarray(harmonypy.run_harmony(points, atlas.obs, "batch", verbose=False).Z_corr)
    atlas.obsm["X_other"] = points
    return gpucorrect.Reference.from_adata(atlas, label_key="cell_type", basis="X_other")


def atlases(options):
    """The largest batch's counts, onto the rest in each form."""
    forms = {
        "counts": canek_reference,
        "10,000": lambda counts: canek_reference(prepared(counts, 1e4)),
        "median": lambda counts: canek_reference(prepared(counts, None)),
        "million": lambda counts: canek_reference(prepared(counts, 1e6)),
        "median, cut": lambda counts: canek_reference(prepared(counts, None, cut=True)),
        "scaled": lambda counts: canek_reference(prepared(counts, 1e4, scale=True)),
        "cut, scaled, Harmony": lambda counts: with_harmony(prepared(counts, 1e4, cut=True, scale=True)),
    }
    rows = {form: {} for form in forms}
    for name, adata in public(options):
        atlas, query = next(folds(adata))
        for form, freeze in forms.items() if adata.uns["scale"] == "counts" else ():
            obs = freeze(atlas).map(query, expression="none", copy=True).obs
            rows[form][f"{name}, right"] = right(obs["canek_label"], query).mean()
            rows[form][f"{name}, median confidence"] = obs["canek_confidence"].median()
    show(pd.DataFrame(rows).T)


def stream(options):
    """`gpucorrect map` with a UMAP and the layer, at a quarter of the cells and at all. The atlas has other batches."""
    fits = True
    for n_cells in (options.cells // 4, options.cells):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            atlas, query, saved, output = (Path(folder) / name for name in ("a.h5ad", "q.h5ad", "a.npz", "out.h5ad"))
            shape = {"genes": 20_000, "per_cell": 1000, "sorted": False, "format": "h5ad"}
            simulate(query, argparse.Namespace(cells=n_cells, batches=n_cells // 10_000, **shape))
            # The same seed gives the same types. The atlas takes later batches' effects.
            simulate(atlas, argparse.Namespace(cells=40_000, batches=2 * n_cells // 10_000, **shape))
            adata = ad.read_h5ad(atlas)
            adata = gpucorrect.canek(adata[adata.obs["batch"].astype(int) >= n_cells // 10_000], copy=True)
            add_picture(adata, "X_canek")
            gpucorrect.Reference.from_adata(adata, label_key="cell_type").save(saved)
            del adata
            command = [sys.executable, "-m", "gpucorrect", "map", saved, query, "-o", output, "--summary", "-"]
            summary, wall, cpu = run(command)
            mapped, peak = read_input(output, lazy=True), summary["peak_memory_bytes"]
            print(
                f"{n_cells:,} cells, {query.stat().st_size / 1e9:.1f} GB: {wall:.1f} s, {cpu:.1f} s of CPU, peak "
                f"{peak / 2**30:.2f} GiB; {right(mapped.obs['canek_label'], mapped).mean():.2%} right",
                flush=True,
            )
            fits &= peak < MOST_MEMORY
    sys.exit(not fits)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (errors, speed, trust, atlases, stream)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--picture", action="store_true", help="speed: with places on the UMAP, and a confidence")
    parser.add_argument("--simulated", nargs="*", type=int, default=[10_000, 100_000], help="speed: sizes of queries")
    parser.add_argument("--cells", type=int, default=1_000_000, help="stream: the size of the query")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    tasks[arguments.task](arguments)
