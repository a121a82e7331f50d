"""`gpucorrect demo`."""

import time
from itertools import chain, count
from pathlib import Path

import click

from gpucorrect.cli.options import PATH
from gpucorrect.cli.session import logger
from gpucorrect.errors import InputError
from gpucorrect.io import atomic_path, check_destinations

PICTURE_FORMATS = (".png", ".svg", ".pdf")
SHOWN_METRICS = ["mixing", "kbet_within", "ilisi", "purity", "label_ari"]


@click.command()
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="The picture: .png, .svg or .pdf. Default: gpucorrect-demo.png, numbered if that exists.",
)
@click.option(
    "--data",
    type=PATH,
    help="Also save the simulated counts as .h5ad, to try `gpucorrect correct` on.",
)
@click.option("--force", is_flag=True, help="Replace the files named by -o and --data if they exist.")
@click.option("--cells", type=click.IntRange(300, 2_000_000), default=3000, show_default=True)
@click.option("--batches", type=click.IntRange(2, 500), default=3, show_default=True)
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.option("--rng", "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed of the simulation.")
def demo(output: Path | None, data: Path | None, force: bool, cells: int, batches: int, device: str, rng: int) -> None:
    """Simulate batches, correct them with Canek, and show before and after."""
    output = output or _free_name()
    check_destinations([output, data])
    for path, suffixes in ((output, PICTURE_FORMATS), (data, (".h5ad",))):
        if path is not None and path.suffix.lower() not in suffixes:
            raise InputError(f"The name {path} must end in {' or '.join(suffixes)}.")
        if path is not None and path.exists() and not force:
            raise InputError(f"{path} exists. Choose another name, or replace it with --force.")

    from matplotlib.figure import Figure

    import gpucorrect
    from gpucorrect.backends import prepare_device
    from gpucorrect.metrics.table import Comparison
    from gpucorrect.pl.cells import Pictures, draw_before_after
    from gpucorrect.report.findings import table_text

    device = prepare_device(device)
    logger.info("Simulating %s cells in %d batches.", f"{cells:,}", batches)
    adata = gpucorrect.datasets.simulate(cells, batches, rng=rng)
    if data is not None:
        with atomic_path(data) as draft:
            adata.write_h5ad(draft)
    start = time.perf_counter()
    gpucorrect.canek(adata, expression="none", device=device)
    logger.info("Corrected them in %.2f s on %s.", time.perf_counter() - start, device)

    comparison = Comparison(adata, label_key="cell_type", device=device)
    table = comparison.table().reindex(columns=SHOWN_METRICS).set_axis(["before", "after"])
    click.echo(f"\n{table_text(table)}\n")
    draw_before_after(figure := Figure(layout="constrained"), Pictures(comparison), comparison.names)
    with atomic_path(output) as draft:
        figure.savefig(draft, dpi=110)
    click.echo(f"Picture: {output}")
    click.echo(f"Next: gpucorrect correct {data or 'your.h5ad'} -o corrected.h5ad --report report.html")


def _free_name() -> Path:
    paths = (Path(f"gpucorrect-demo{number}.png") for number in chain([""], (f"-{n}" for n in count(2))))
    return next(path for path in paths if not path.exists() and not path.is_symlink())
