"""Canek beside scanpy's PCA + harmonypy, from one log-normalised matrix, in one run.

    python bench/race.py 312928x107 50000x500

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
from timing import show, spread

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


def measure(method, path, repeats):
    """The seconds of each run; then the first one's extra memory in GiB, and the last one's mixing and purity."""
    warnings.simplefilter("ignore")
    METHODS[method](log_normalized(3000, 3))
    times, extra = [], None
    for _ in range(repeats):
        adata = ad.read_h5ad(path)
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        embedding = METHODS[method](adata)
        times.append(time.perf_counter() - start)
        extra = extra or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    adata.obsm["X_scored"] = embedding[:, :30]
    scores = gpucorrect.metrics.compare(adata, "X_scored", label_key="cell_type", before="X_scored").iloc[-1]
    return times, extra / 2**30, *scores[["mixing", "purity"]]


def write_input(shape, path):
    adata = log_normalized(*map(int, shape.split("x")))
    adata.write_h5ad(path)
    return 8 * adata.X.nnz / 2**30


def in_own_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def race(shape, methods, repeats):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.h5ad"
        size = in_own_process(write_input, shape, path)
        found = {method: in_own_process(measure, method, path, repeats) for method in methods}
    seconds = pd.Series({method: np.median(times) for method, (times, *_) in found.items()})
    speed_up = seconds.filter(like="harmony").min() / seconds
    rows = [
        [method, spread(times), f"{speed_up[method]:.1f}x", *(f"{value:.2f}" for value in rest)]
        for method, (times, *rest) in found.items()
    ]
    show([f"{shape}, {size:.2f} GiB", "Seconds", "Speed-up", "Extra GiB", "Mixing", "Purity"], rows)
    return not speed_up.get("canek-no-layer", np.nan) < 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:4])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    results = [race(shape, options.methods, options.repeats) for shape in options.shapes]
    sys.exit(not all(results))
