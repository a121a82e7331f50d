"""Canek beside scanpy's PCA + harmonypy, from one log-normalised matrix, in one run.

    python bench/race.py 312928x107 100000x2 50000x500

A shape is CELLSxBATCHES. Each method is warmed up, then timed in a process of its own, whose peak memory above the
input is reported too. It exits with 1 if Canek with no layer is not twice as fast as the faster Harmony route.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import psutil
import scanpy as sc

import gpucorrect


def harmony(adata, dense):
    import harmonypy

    if dense:
        adata.X = adata.X.toarray()
    sc.pp.pca(adata, 50, svd_solver="covariance_eigh" if dense else "arpack")
    return np.asarray(harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False).Z_corr)


def canek(adata, **options):
    gpucorrect.canek(adata, device="cpu", **options)
    return adata.obsm["X_canek"]


METHODS = {
    "harmony-dense": partial(harmony, dense=True),
    "harmony-sparse": partial(harmony, dense=False),
    "canek-no-layer": partial(canek, expression="none"),
    "canek": canek,
    "canek-paper": partial(canek, flavor="paper", expression="none"),
}


def log_normalized(n_cells, n_batches):
    adata = gpucorrect.datasets.simulate(n_cells, n_batches, n_types=12, depth=600)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def measure(method, path):
    warnings.simplefilter("ignore")
    METHODS[method](log_normalized(3000, 3))
    adata = ad.read_h5ad(path)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    embedding = METHODS[method](adata)
    seconds = time.perf_counter() - start
    extra = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    adata.obsm["X_scored"] = embedding[:, :30]
    scores = gpucorrect.metrics.compare(adata, "X_scored", label_key="cell_type", before="X_scored").iloc[-1]
    return {"seconds": seconds, "extra GiB": extra / 2**30, **scores[["mixing", "purity"]]}


def write_input(shape, path):
    adata = log_normalized(*map(int, shape.split("x")))
    adata.write_h5ad(path)
    return 8 * adata.X.nnz / 2**30


def in_own_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def race(shape, methods):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.h5ad"
        size = in_own_process(write_input, shape, path)
        table = pd.DataFrame({method: in_own_process(measure, method, path) for method in methods}).T
    table["speed-up"] = table["seconds"].filter(like="harmony").min() / table["seconds"]
    print(f"\n{shape}, input {size:.2f} GiB\n{table.round(3).to_string()}", flush=True)
    return not table["speed-up"].get("canek-no-layer", np.nan) < 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:4])
    options = parser.parse_args()
    results = [race(shape, options.methods) for shape in options.shapes]
    sys.exit(not all(results))
