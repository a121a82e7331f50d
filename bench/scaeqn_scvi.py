"""scAEQN beside scvi-tools' default scVI, on the same simulated counts. Needs scvi-tools.

    OMP_NUM_THREADS=1 taskset -c 0 python bench/scaeqn_scvi.py [--epochs 10]

With --epochs, scVI stops early: its time is then a lower bound, and its scores are those of the shortened run.
"""

import time

import click
import pandas as pd
import scvi

import gpucorrect


def run_scaeqn(adata, _):
    gpucorrect.scaeqn(adata, device="cpu")
    return len(adata.uns["scaeqn"]["loss"])


def run_scvi(adata, epochs):
    scvi.settings.seed = 0
    scvi.model.SCVI.setup_anndata(adata, batch_key="batch")
    model = scvi.model.SCVI(adata)
    model.train(max_epochs=epochs, accelerator="cpu", enable_progress_bar=False)
    adata.obsm["X_scvi"] = model.get_latent_representation()
    return model.trainer.global_step


@click.command(help=__doc__)
@click.option("--cells", default=20_000)
@click.option("--epochs", type=int, help="Default: scVI's own choice, which is 400 at 20,000 cells.")
def main(cells, epochs):
    gpucorrect.scaeqn(gpucorrect.datasets.simulate(100, 2), max_steps=1, device="cpu")  # loads the kernels
    adata, times = gpucorrect.datasets.simulate(cells, 8, n_types=12), {}
    for name, run in {"X_scaeqn": run_scaeqn, "X_scvi": run_scvi}.items():
        wall, cpu = time.perf_counter(), time.process_time()
        steps = run(adata, epochs)
        times[name] = {
            "steps": steps,
            "wall seconds": time.perf_counter() - wall,
            "CPU seconds": time.process_time() - cpu,
        }
    table = pd.DataFrame(times).T
    click.echo(f"scvi-tools {scvi.__version__}\n{table.round(1).to_string()}")
    scores = gpucorrect.metrics.compare(adata, list(times), label_key="cell_type")
    click.echo(scores[["label_ari", "mixing", "purity", "kept"]].round(3).to_string())


if __name__ == "__main__":
    main()
