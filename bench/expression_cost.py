"""Time and memory of corrected expression in memory, and whether they follow the stored values or cells x genes.

    python bench/expression_cost.py [--cells 500000] [--per-cell 600] [--genes 2000 --genes 20000] [--format csc]

Each width of matrix gets about as many stored values. Exits with 1 if the process's peak, input included, is over 2.5
times the input plus 1 GiB.
"""

import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import click
from out_of_core import simulate

import gpucorrect


def peak_gib():
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 2**20


def timed(adata, expression):
    start = time.perf_counter()
    gpucorrect.canek(adata, expression=expression, device="cpu")
    return time.perf_counter() - start


def measure(form, **sizes):
    with tempfile.TemporaryDirectory() as folder:
        simulate(path := Path(folder, "in.h5ad"), SimpleNamespace(sorted=False, format="h5ad", **sizes))
        adata = ad.read_h5ad(path)
    adata.X = adata.X.asformat(form)
    gib = (adata.X.data.nbytes + adata.X.indices.nbytes) / 2**30
    Path("/proc/self/clear_refs").write_text("5")  # starts this process's peak afresh
    bare, whole = timed(adata, "none"), timed(adata, "auto")
    model = sum(getattr(table, "nbytes", 0) for table in adata.uns["canek"]["model"].values()) / 2**30
    click.echo(
        f"{adata.n_obs:,} x {adata.n_vars:,}, {adata.X.nnz:,} values, {gib:.2f} GiB: {bare:.1f} s without the layer "
        f"and {whole:.1f} s with it. The layer has {adata.layers['canek'].nnz / adata.X.nnz:.2f} times the values, "
        f"the model {model:.2f} GiB. Peak {peak_gib():.2f} GiB, of {2.5 * gib + 1:.2f} allowed."
    )
    return peak_gib() <= 2.5 * gib + 1


@click.command(help=__doc__)
@click.option("--cells", default=500_000)
@click.option("--batches", default=100)
@click.option("--per-cell", default=600, help="About how many genes a cell expresses.")
@click.option("--genes", "widths", multiple=True, default=[2000, 20_000])
@click.option("--format", "form", default="csr", type=click.Choice(["csr", "csc"]))
def main(cells, batches, per_cell, widths, form):
    gpucorrect.canek(gpucorrect.datasets.simulate(3000, n_genes=2500), device="cpu")  # loads the kernels
    fits = [measure(form, cells=cells, batches=batches, per_cell=per_cell, genes=genes) for genes in widths]
    sys.exit(not all(fits))


if __name__ == "__main__":
    main()
