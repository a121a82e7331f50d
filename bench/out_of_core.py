"""Time, and peak memory, of `gpucorrect correct` on a simulated atlas that is streamed from disk.

    python bench/out_of_core.py FOLDER        1,000,000 x 20,000, past 2^31 non-zeros; needs 45 GB in FOLDER
    python bench/out_of_core.py FOLDER --cells 200000 --format zarr --workers 2 -- --expression dense

Exits with 1 if the peak is over 6 GiB or the result is wrong.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import anndata as ad
import h5py
import numba
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

import gpucorrect
from gpucorrect.io import read_input
from gpucorrect.io.write import size_on_disk
from gpucorrect.matrix.writing import set_encoding, write_sparse

MOST_MEMORY = 6 << 30
N_TYPES = 12
CELLS_AT_ONCE = 4000


@numba.njit(fastmath=True)
def draw_counts(type_rates, batch_factors, types, batches, depths, noise, shifts, values, columns, starts):
    """Geometric counts. Each cell reads a stretch of one long table of uniform numbers, which is much cheaper."""
    n_genes, at = type_rates.shape[1], 0
    chance = np.empty(n_genes, np.float32)
    for cell in range(len(types)):
        rates, factors = type_rates[types[cell]], batch_factors[batches[cell]]
        uniform = noise[shifts[cell] : shifts[cell] + n_genes]
        for gene in range(n_genes):
            rate = rates[gene] * factors[gene] * depths[cell]
            chance[gene] = rate / (np.float32(1) + rate)
        for gene in range(n_genes):
            columns[at] = gene
            at += uniform[gene] < chance[gene]
        for entry in range(starts[cell], at):
            values[entry] = 1 + int(np.log(uniform[columns[entry]]) / np.log(chance[columns[entry]]) - 1)
        starts[cell + 1] = at


def simulate(path, options):
    rng, n_cells, n_genes = np.random.default_rng(0), options.cells, options.genes
    markers = (rng.random((N_TYPES, n_genes)) < 0.05) * rng.normal(0, 1.6, (N_TYPES, n_genes))
    rates = rng.lognormal(0, 1.6, n_genes) * np.exp(markers)
    for _ in range(20):
        rates *= options.per_cell / (rates / (1 + rates)).sum(axis=1, keepdims=True)
    rates, factors = rates.astype("f4"), rng.lognormal(0, 0.4, (options.batches, n_genes)).astype("f4")
    batches = rng.choice(options.batches, n_cells, p=rng.dirichlet(np.full(options.batches, 8.0)))
    batches = np.sort(batches) if options.sorted else batches
    shares = rng.dirichlet(np.full(N_TYPES, 2.0), options.batches).cumsum(axis=1)[:, :-1]
    types = (rng.random((n_cells, 1)) > shares[batches]).sum(axis=1)
    noise = np.maximum(rng.random(1 << 24, "f4"), 1e-7)

    def blocks():
        values, columns = (np.empty(CELLS_AT_ONCE * n_genes + 1, kind) for kind in ("f4", "i4"))
        for first in range(0, n_cells, CELLS_AT_ONCE):
            cells = slice(first, first + CELLS_AT_ONCE)
            n = len(types[cells])
            depths, shifts = rng.lognormal(0, 0.3, n).astype("f4"), rng.integers(len(noise) - n_genes, size=n)
            starts = np.zeros(n + 1, "i4")
            draw_counts(rates, factors, types[cells], batches[cells], depths, noise, shifts, values, columns, starts)
            yield sp.csr_matrix((values[: starts[-1]], columns[: starts[-1]], starts), (n, n_genes))

    obs = pd.DataFrame({"batch": batches, "cell_type": types}, [f"cell{i}" for i in range(n_cells)]).astype("category")
    with ExitStack() as stack:
        root = zarr.open_group(path, mode="w") if path.suffix == ".zarr" else stack.enter_context(h5py.File(path, "w"))
        set_encoding(root, "anndata", "0.1.0")
        ad.io.write_elem(root, "obs", obs)
        ad.io.write_elem(root, "var", pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)]))
        gzip = {"compression": "gzip", "compression_opts": 1} if options.format == "gzip" else {}
        write_sparse(root, "X", (n_cells, n_genes), np.float32, "csr", blocks(), gzip)
        return int(root["X/indptr"][-1])


def run(command):
    """The command's summary, its wall time and its CPU time."""
    before, start = os.times(), time.perf_counter()
    summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return summary, time.perf_counter() - start, cpu


def batch_share(values, obs):
    """The share of the variance within cell types that lies between batches, less what chance gives."""
    frame = pd.DataFrame(values, obs.index)
    by_type, by_batch = (frame.groupby([obs[c] for c in by], observed=True) for by in (["cell_type"], list(obs)))
    within_types, within_batches = (
        np.square(frame - groups.transform("mean")).to_numpy().sum(dtype=float) / (len(frame) - groups.ngroups)
        for groups in (by_type, by_batch)
    )
    return 1 - within_batches / within_types


def check(path):
    adata = read_input(path, lazy=True)
    key = "canek" if "X_canek" in adata.obsm else "scaeqn"
    tail = slice(max(adata.n_obs - 8000, 0), adata.n_obs)  # the values that lie furthest into the file
    counts = adata.X[tail].toarray()
    logged = np.log1p(counts * 1e4 / counts.sum(axis=1, keepdims=True))
    genes = np.argsort(-logged.mean(axis=0))[:50]
    start = time.perf_counter()
    corrected = gpucorrect.corrected(adata, genes, key)
    print(f"gpucorrect.corrected, 50 genes of all cells: {time.perf_counter() - start:.1f} s")
    obs = adata.obs[["cell_type", "batch"]][tail]
    before, after = batch_share(logged[:, genes], obs), batch_share(corrected[tail], obs)
    print(f"variance of those genes due to batch, in the last cells: {before:.1%} before, {after:.1%} after")
    same = True
    if key in adata.layers:
        layer = adata.layers[key][tail][:, genes]
        same = np.array_equal(layer.toarray() if sp.issparse(layer) else layer, corrected[tail])
        print(f"the layer has the same values there: {same}")
    return same and after < before / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--per-cell", type=int, default=2100, help="about how many genes a cell expresses")
    parser.add_argument("--sorted", action="store_true", help="store the cells batch by batch, not interleaved")
    parser.add_argument("--format", choices=["h5ad", "gzip", "zarr"], default="h5ad")
    parser.add_argument("--workers", type=int, default=0, help="run on a local Dask cluster of this many processes")
    parser.add_argument("extra", nargs="*", help="options for gpucorrect correct")
    options = parser.parse_intermixed_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        source, output = (folder / f"{name}.{'zarr' if options.format == 'zarr' else 'h5ad'}" for name in ("in", "out"))
        n_values = simulate(source, options)
        print(f"{options.cells:,} x {options.genes:,} in {options.batches} batches: {n_values:,} non-zeros", end="")
        print(f" ({n_values / 2**31:.2f} x 2^31), {size_on_disk(source) / 1e9:.1f} GB", flush=True)
        command = [
            sys.executable,
            "-m",
            "gpucorrect",
            "correct",
            source,
            "-o",
            output,
            "--summary",
            "-",
            *options.extra,
        ]
        if options.workers:
            from distributed import LocalCluster

            cluster = LocalCluster(n_workers=options.workers, threads_per_worker=1, dashboard_address=None)
            command += ["--scheduler", stack.enter_context(cluster).scheduler_address]
        summary, wall, cpu = run(command)
        peak = summary["peak_memory_bytes"]
        print(f"correct: {wall:.1f} s, {cpu:.1f} s of CPU, peak {peak / 2**30:.2f} GiB", end="")
        print(f"{' (the client alone)' * bool(options.workers)}; output {summary['output_bytes'] / 1e9:.1f} GB")
        right = check(output)
        (shutil.rmtree if output.is_dir() else os.remove)(output)
        start = time.perf_counter()
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, output)
        print(f"for scale, a plain copy of the input: {time.perf_counter() - start:.1f} s")
    sys.exit(not (right and peak < MOST_MEMORY))


if __name__ == "__main__":
    main()
