"""Time every feature through Python, warm, and through the command line, cold start included.

    python bench/width.py [CELLSxBATCHESxGENES ...] [--features canek map ...] [--limit SECONDS]

It prints a Markdown table of seconds, "Python / command line". The input is simulated counts.
"""

import argparse
import atexit
import signal
import subprocess
import sys
import tempfile
import warnings
from functools import cache, cached_property, partial
from pathlib import Path

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import scanpy as sc
import scipy.io
from race import harmony
from timing import seconds_of, short, show

import gpucorrect
from gpucorrect.errors import InputError
from gpucorrect.io import read_input
from gpucorrect.io.tables import TableOptions
from gpucorrect.report import write_report

SHAPES = ["3000x4x5000", "2000x500x20000", "40000x30x15000", "500000x100x20000"]
MOST_TEXT_VALUES = 5 * 10**7
QUERY_CELLS = 10_000


class Inputs:
    """One data set in each form, made when first asked for."""

    def __init__(self, shape, folder):
        cells, batches, genes = map(int, shape.split("x"))
        self.counts = gpucorrect.datasets.simulate(cells, batches, n_genes=genes, n_types=12, depth=600)
        self.folder = Path(folder)

    def fresh(self, matrix=None):
        counts = self.counts
        return ad.AnnData(counts.X if matrix is None else matrix, obs=counts.obs.copy(), var=counts.var.copy())

    def saved(self, name, write):
        if not (self.folder / name).exists():
            write(self.folder / name)
        return self.folder / name

    @cached_property
    def corrected(self):
        return gpucorrect.canek(self.fresh(), expression="none", copy=True)

    @cached_property
    def query(self):
        return self.counts[:QUERY_CELLS].copy()

    def file(self, kind):
        """The arguments that name the input on the command line."""
        writers = {"h5": self.write_10x_h5, "mtx": self.write_10x_folder, "csv": self.write_csv}
        if kind not in writers:
            return [self.saved(f"in.{kind}", getattr(self.counts, f"write_{kind}"))]
        if {"csv": np.prod(self.counts.shape), "mtx": self.counts.X.nnz}.get(kind, 0) > MOST_TEXT_VALUES:
            raise InputError("too large for text")
        return [self.saved(f"in.{kind}", writers[kind]), "--metadata", self.saved("cells.csv", self.counts.obs.to_csv)]

    def write_csv(self, path):
        self.counts.to_df().astype(np.int32).to_csv(path)

    def write_10x_folder(self, path):
        path.mkdir()
        scipy.io.mmwrite(path / "matrix.mtx", self.counts.X.T.astype(np.int32))
        (path / "barcodes.tsv").write_text("".join(f"{name}\n" for name in self.counts.obs_names))
        (path / "features.tsv").write_text("".join(f"{n}\t{n}\tGene Expression\n" for n in self.counts.var_names))

    def write_10x_h5(self, path):
        matrix, genes = self.counts.X, np.array(self.counts.var_names, "S")
        arrays = {
            "data": matrix.data.astype(np.int32),
            "indices": matrix.indices,
            "indptr": matrix.indptr,
            "shape": matrix.shape[::-1],
            "barcodes": np.array(self.counts.obs_names, "S"),
            "features/id": genes,
            "features/name": genes,
            "features/feature_type": np.full(len(genes), b"Gene Expression"),
            "features/genome": np.full(len(genes), b"simulated"),
        }
        with h5py.File(path, "w") as file:
            file.create_group("matrix").update(arrays)


def harmony_from_counts(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    harmony(adata, dense=True)


# Each feature prepares its input, and gives a function to time and the arguments of a command.
def peer(inputs):
    adata = inputs.counts.copy()
    return lambda: harmony_from_counts(adata), None


def method(name, flavor):
    def feature(inputs):
        options = ["--method", name, "--flavor", flavor, "--expression", "none"]
        call = getattr(gpucorrect, name)
        return lambda: call(inputs.fresh(), flavor=flavor, expression="none"), [
            "correct",
            *inputs.file("h5ad"),
            *options,
        ]

    return feature


def file_format(kind):
    def feature(inputs):
        arguments = inputs.file(kind)
        options = {"tables": TableOptions(cells_in="rows")} if kind == "csv" else {}
        command = None if kind == "h5ad" else ["correct", *arguments, "--expression", "none"]
        return lambda: read_input(arguments[0], **options), command

    return feature


def layer(inputs):
    return lambda: gpucorrect.canek(inputs.fresh()), ["correct", *inputs.file("h5ad")]


def in_chunks(matrix):
    return da.from_array(matrix, chunks=(20_000, -1), asarray=False, name=False)


def with_dask(name, **options):
    return lambda inputs: (lambda: getattr(gpucorrect, name)(inputs.fresh(in_chunks(inputs.counts.X)), **options), None)


@cache
def cluster():
    from distributed import LocalCluster

    started = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    atexit.register(started.close)
    return started


def on_cluster(inputs):
    """The workers read the file."""
    (path,), address = inputs.file("h5ad"), cluster().scheduler_address

    def call():
        with cluster().get_client():
            gpucorrect.canek(inputs.fresh(ad.experimental.read_lazy(path).X), expression="none")

    return call, ["correct", path, "--expression", "none", "--scheduler", address]


def metrics(inputs):
    adata = inputs.corrected
    return lambda: gpucorrect.metrics.compare(adata, label_key="cell_type"), None


def report(inputs):
    adata, page = inputs.corrected, inputs.folder / "report.html"
    command = ["evaluate", inputs.saved("corrected.h5ad", adata.write_h5ad), "--label-key", "cell_type"]
    return lambda: write_report(adata, page, label_key="cell_type"), command


def mapping(inputs, chunked=False):
    reference, query = gpucorrect.Reference.from_adata(inputs.corrected, label_key="cell_type"), inputs.query
    query.obs["batch"] = "new"
    if chunked:
        query = ad.AnnData(in_chunks(query.X), obs=query.obs.copy(), var=query.var.copy())
        return lambda: reference.map(query, expression="none"), None
    files = inputs.saved("reference.npz", reference.save), inputs.saved("query.h5ad", query.write_h5ad)
    return lambda: reference.map(query, expression="none"), ["map", *files, "--expression", "none"]


FEATURES = {
    "harmony": peer,
    "canek": method("canek", "calibrated"),
    "canek-layer": layer,
    "canek-dask": with_dask("canek", expression="none"),
    "canek-cluster": on_cluster,
    "canek-paper": method("canek", "paper"),
    "scaeqn": method("scaeqn", "anchored"),
    "scaeqn-dask": with_dask("scaeqn", expression="none"),
    "quantnorm": lambda inputs: (lambda: gpucorrect.quantnorm(inputs.fresh()), None),
    "metrics": metrics,
    "report": report,
    "map": mapping,
    "map-dask": partial(mapping, chunked=True),
    **{kind: file_format(kind) for kind in ("h5ad", "zarr", "h5", "mtx", "csv")},
}


def timed(work, limit):
    signal.alarm(limit)
    try:
        return short(seconds_of(work))
    except TimeoutError:
        return f">{limit}"
    except InputError:
        return "refused"
    finally:
        signal.alarm(0)


def time_feature(name, inputs, limit, command_line=True):
    try:
        call, command = FEATURES[name](inputs)
    except InputError:
        return "not run"
    in_python = timed(call, limit)
    if command is None or not command_line or in_python.startswith(">"):
        return in_python
    output = inputs.folder / ("out.html" if command[0] == "evaluate" else "out.h5ad")
    arguments = [sys.executable, "-m", "gpucorrect", *command, "-o", output]
    return f"{in_python} / {timed(lambda: subprocess.run(arguments, check=True, capture_output=True), limit)}"


def time_shape(shape, features, limit, command_line=True):
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(shape, folder)
        return [time_feature(name, inputs, limit, command_line) for name in features]


def out_of_time(*_):
    raise TimeoutError


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--limit", type=int, default=60, help="Seconds after which a run is stopped.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, out_of_time)
    time_shape("600x3x2100", options.features, 600, command_line=False)  # loads and compiles
    columns = []
    for shape in options.shapes:
        columns.append(time_shape(shape, options.features, options.limit))
        print(shape, dict(zip(options.features, columns[-1], strict=True)), file=sys.stderr, flush=True)
    show(["Feature", *options.shapes], zip(options.features, *columns, strict=True))
