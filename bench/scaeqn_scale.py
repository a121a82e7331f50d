"""Time and peak memory of scAEQN on a simulated atlas. Linux only.

python bench/scaeqn_scale.py [--cells 300000 --batches 107 --genes 2000] [--expression none] [--device cuda]
"""

import re
import time
from pathlib import Path

import click

import gpucorrect


def resident_gib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


@click.command(help=__doc__)
@click.option("--cells", default=300_000)
@click.option("--batches", default=107)
@click.option("--genes", default=2000)
@click.option("--flavor", default="anchored")
@click.option("--expression", "modes", multiple=True, default=["none", "auto"])
@click.option("--device", default="cpu")
def main(cells, batches, genes, flavor, modes, device):
    gpucorrect.scaeqn(gpucorrect.datasets.simulate(100, 2), max_steps=1, device=device)  # loads torch and the kernels
    adata = gpucorrect.datasets.simulate(cells, batches, n_genes=genes, n_types=12)
    click.echo(f"Input: {(adata.X.data.nbytes + adata.X.indices.nbytes) / 2**30:.2f} GiB")
    for mode in modes:
        for slot in (adata.layers, adata.obsm):
            for name in [name for name in slot if "scaeqn" in str(name)]:
                del slot[name]
        Path("/proc/self/clear_refs").write_text("5")  # starts this process's peak afresh
        before, start = resident_gib("VmRSS"), time.perf_counter()
        gpucorrect.scaeqn(adata, flavor=flavor, expression=mode, device=device)
        seconds, peak = time.perf_counter() - start, resident_gib("VmHWM")
        click.echo(f"expression={mode}: {seconds:.1f} s, peak {peak:.2f} GiB, of which the call {peak - before:.2f}")
    some = adata[:10_000].copy()
    scores = gpucorrect.metrics.compare(some, "scaeqn", label_key="cell_type")
    click.echo(scores[["label_ari", "mixing", "purity"]].round(3).to_string())


if __name__ == "__main__":
    main()
