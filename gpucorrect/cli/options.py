"""The options that `correct` and `map` share."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)
NORMALIZE = {"auto": "auto", "true": True, "false": False, "yes": True, "no": False}


def _check_output(_: click.Context, __: click.Parameter, path: Path) -> Path:
    if path.suffix.lower() not in (".h5ad", ".zarr"):
        raise click.BadParameter(f"{path} must end in .h5ad or .zarr.")
    return path


def _check_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        codec = codecs.lookup(name).name
    except LookupError as error:
        raise click.BadParameter(f"{name!r} is not an encoding.") from error
    return "utf-8-sig" if codec == "utf-8" else codec


SHARED = [
    click.argument("arguments", metavar="[INPUTS]...", nargs=-1, type=PATH),
    click.option(
        "-o", "--output", required=True, type=PATH, callback=_check_output, help="An .h5ad or .zarr to write."
    ),
    click.option(
        "--samples",
        type=PATH,
        metavar="SHEET",
        help="A CSV, TSV or .xlsx table with a row for each sample. Its columns go to obs, and without INPUTS its "
        "column of paths names them.",
    ),
    click.option(
        "--batch-key",
        multiple=True,
        metavar="COLUMN",
        help="The column of batches; repeat it for nested or crossed ones. Default: 'batch', or a batch an input.",
    ),
    click.option("--layer", metavar="NAME", help="The layer to correct, in place of X."),
    click.option(
        "--normalize",
        type=click.Choice(list(NORMALIZE), case_sensitive=False),
        callback=lambda _, __, word: NORMALIZE.get(word),
        help="Log-normalise on the fly. Default: auto, which does so for counts and TPM.",
    ),
    click.option(
        "--expression",
        type=click.Choice(["auto", "dense", "lazy", "none"]),
        default="auto",
        help="auto (default) writes the corrected layer, sparse if the input is. dense makes it dense. lazy and none "
        "write only the compact correction that gives any genes.",
    ),
    click.option("--counts", is_flag=True, help="Put corrected whole counts in the layer, in place of log values."),
    click.option(
        "--keep-genes",
        multiple=True,
        metavar="GENES",
        help="Genes to leave as they are: names with commas between, a file of names, or a True/False column of var.",
    ),
    click.option("--device", metavar="DEVICE", help="auto (default), cpu, cuda or cuda:N."),
    click.option("--key-added", metavar="NAME", help="The name of the results. Default: the method's."),
    click.option("--rng", "--seed", type=click.IntRange(min=0), metavar="SEED", help="The random seed. Default: 0."),
    click.option(
        "--metadata",
        multiple=True,
        type=PATH,
        help="A table of cell annotations, matched by cell name. Give one, or one for each input.",
    ),
    click.option("--cells-in", type=click.Choice(["rows", "columns"]), help="For a table whose names do not tell."),
    click.option("--decimal", type=click.Choice([".", ","]), help="For a table whose numbers do not tell."),
    click.option("--encoding", default="utf-8", callback=_check_encoding, help="Of tables. Default: utf-8."),
    click.option("--compress", is_flag=True, help="Gzip what is added to an .h5ad."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the passes over the matrix on this Dask cluster."),
    click.option("--summary", type=PATH, help="Write a JSON summary here, also after a failure; - prints it."),
]


def shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(SHARED):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Keywords for the library, whose own defaults apply to the rest. An option given once is not a list."""
    chosen = {name: value for name, value in options.items() if value is not None and value != ()}
    return {name: _unpacked(value) for name, value in chosen.items()}


def _unpacked(value: Any) -> Any:
    return (value[0] if len(value) == 1 else list(value)) if isinstance(value, tuple) else value
