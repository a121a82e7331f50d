"""The Canek paper's experiments, beside Harmony, ComBat and Scanorama.

    python bench/paper_experiments.py DATA_FOLDER [--method Canek] [--experiment time]

Rewrites the tables of docs/paper-experiments.md. Results are cached, so a run of some methods or experiments keeps
the others' rows.
"""

import json
import warnings
from importlib.metadata import version
from pathlib import Path

import click
from paper import tables
from paper.experiments import EXPERIMENTS, GOLD
from paper.methods import METHODS

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("harmonypy", "scanpy", "scanorama")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--method", "methods", multiple=True, type=click.Choice([*METHODS, GOLD]), help="Default: all.")
@click.option("--experiment", "experiments", multiple=True, type=click.Choice(list(EXPERIMENTS)), help="Default: all.")
@click.option("--cache", type=click.Path(path_type=Path), default=ROOT / "dist" / "paper-experiments.json")
@click.option("--page", type=click.Path(exists=True, path_type=Path), default=ROOT / "docs" / "paper-experiments.md")
def main(folder, methods, experiments, cache, page):
    warnings.simplefilter("ignore")
    results = json.loads(cache.read_text()) if cache.exists() else {}
    cache.parent.mkdir(exist_ok=True)
    for name in experiments or EXPERIMENTS:
        experiment, rows = EXPERIMENTS[name]
        for method in (row for row in rows if row in (methods or rows)):
            results.setdefault(name, {})[method] = row = experiment(folder, method)
            cache.write_text(json.dumps(results, indent=1))
            click.echo(f"{name:15} {method:14} " + "  ".join(f"{score} {value:.3f}" for score, value in row.items()))

    complete = {
        name: {method: results[name][method] for method in rows}
        for name, (_, rows) in EXPERIMENTS.items()
        if set(rows) <= set(results.get(name, ()))
    }
    sections = {name: tables.experiment_table(name, rows) for name, rows in complete.items()}
    if len(complete) == len(EXPERIMENTS):
        sections["losses"] = tables.losses_table(complete)
        sections["versions"] = f"Peers: {', '.join(f'{name} {version(name)}' for name in PACKAGES)}."
    tables.rewrite(page, sections)
    click.echo(f"Rewrote in {page}: {', '.join(sections) or 'nothing, as no table has all its rows yet'}.")


if __name__ == "__main__":
    main()
