"""Times QuantNorm at the two sizes for which the R package's time is known, and at its limits.

python bench/quantnorm.py [--device cuda]
"""

import timeit
from functools import partial

import click

import gpucorrect

# Cells, batches, method, and the seconds that the R package took on the AMD EPYC of docs/scaeqn.md.
CASES = [
    (1886, 2, "vectorized", 8.4),
    (300, 2, "rowcol", 29.0),
    (999, 2, "rowcol", None),
    (2000, 500, "vectorized", None),
    (10_000, 2, "vectorized", None),
]


@click.command(help=__doc__)
@click.option("--device", default="cpu")
def main(device):
    for n_cells, n_batches, method, r_seconds in CASES:
        adata = gpucorrect.datasets.simulate(n_cells, n_batches)
        run = partial(gpucorrect.quantnorm, adata, method=method, device=device)
        seconds = min(timeit.repeat(run, number=1, repeat=4 if r_seconds else 1))
        ratio = f"{r_seconds / seconds:5.0f}x R" if r_seconds else ""
        click.echo(f"{n_cells:6,} cells {n_batches:4} batches  {method:10} {seconds:6.2f} s {ratio}")


if __name__ == "__main__":
    main()
