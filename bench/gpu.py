"""Everything that needs a real GPU: the tests, compute-sanitizer, and Canek's time and scores beside the CPU's.

    python bench/gpu.py --out results

It writes gpu.json and a log for each command, and exits with 1 if a check fails or a target is missed. It needs
gpucorrect's dependencies, CuPy, pytest and Hypothesis, and no network. The checkout need not be installed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import anndata as ad  # noqa: E402

import gpucorrect  # noqa: E402
from gpucorrect import doctor  # noqa: E402
from gpucorrect.backends import get_backend  # noqa: E402
from gpucorrect.backends.protocol import Backend  # noqa: E402
from gpucorrect.errors import DeviceError  # noqa: E402

H100_SECONDS = {"312928x107": 0.3, "10000000x1000": 10.0}
LARGEST_LOSS = {"mixing": 0.03, "purity": 0.005}
"""How far a GPU's score may fall below the CPU's."""
PCA_TILE = 100_000
PYTEST = ["-q", "-rs", "-p", "no:cacheprovider"]
GPU_TESTS = ["tests/backends", "tests/cuda/device", "tests/metrics/test_on_gpu.py"]
# CuPy's pool carves many arrays from one allocation, which would hide an overrun from the sanitizer.
PYTEST_WITHOUT_POOL = "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"


def run_logged(name, command, options):
    log = options.out / f"{name}.log"
    with log.open("w") as file:
        environment = {**os.environ, "GPUCORRECT_REQUIRE_GPU": "1"}
        code = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT).returncode
    return {"name": name, "passed": code == 0, "last_line": log.read_text().strip().rpartition("\n")[2]}


def tests(options):
    yield run_logged("doctor", [sys.executable, "-m", "gpucorrect", "doctor", "--device", "cuda"], options)
    yield run_logged("tests", [sys.executable, "-m", "pytest", *PYTEST, *GPU_TESTS], options)


def sanitizer(options):
    """The tests that launch our own kernels; cuBLAS would take most of the time."""
    chosen = [*PYTEST, "tests/backends", "-k", "cupy and not pca and not same_bits"]
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        if not shutil.which("compute-sanitizer"):
            yield {"name": tool, "passed": False, "last_line": "compute-sanitizer is not on the PATH"}
            continue
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        yield run_logged(tool, [*command, sys.executable, "-c", PYTEST_WITHOUT_POOL, *chosen], options)


def timed_canek(matrix, obs, backend):
    adata = ad.AnnData(matrix, obs=obs.copy())
    wait(backend)
    start = time.perf_counter()
    gpucorrect.canek(adata, device=backend.device, expression="none")
    wait(backend)
    return time.perf_counter() - start, adata


def plain_pca_seconds(matrix, backend):
    """A yardstick: 50 components of the same matrix in plain CuPy, through its covariance."""
    xp, (n_cells, n_genes) = backend.xp, matrix.shape
    wait(backend)
    start = time.perf_counter()
    tiles = [matrix[first : first + PCA_TILE] for first in range(0, n_cells, PCA_TILE)]
    gram, total = xp.zeros((n_genes, n_genes), "float32"), xp.zeros(n_genes, "float32")
    for tile in tiles:
        rows = tile.toarray()
        gram += rows.T @ rows
        total += rows.sum(axis=0)
    loadings = xp.linalg.eigh(gram - xp.outer(total, total) / n_cells)[1][:, -50:]
    xp.concatenate([tile.toarray() @ loadings for tile in tiles])
    wait(backend)
    return time.perf_counter() - start


def wait(backend):
    if backend.device != "cpu":
        backend.xp.cuda.Device().synchronize()


def profile(matrix, obs, backend):
    """Seconds in each operation of the backend, waiting for the GPU after each one."""
    seconds, running = Counter(), []

    def timing(name, operation):
        def timed(*args, **kwargs):
            running.append(time.perf_counter())
            result = operation(*args, **kwargs)
            wait(backend)
            taken = time.perf_counter() - running.pop()
            seconds[name] += 0 if running else taken  # PCA calls other operations
            return result

        return timed

    with ExitStack() as patches:
        for name in dir(Backend):
            if not name.startswith("_") and name not in ("active", "map"):
                patches.enter_context(mock.patch.object(backend, name, timing(name, getattr(backend, name))))
        total = timed_canek(matrix, obs, backend)[0]
    seconds["outside the backend"] = total - seconds.total()
    return {name: round(taken, 3) for name, taken in seconds.most_common() if taken >= 0.001}


def routes():
    """Name, backend, and whether the matrix starts on the GPU."""
    yield "cpu", get_backend("cpu"), False
    for name in ["cupy", *(["rapids"] if find_spec("cuml") or find_spec("pylibcugraph") else [])]:
        with mock.patch.dict(os.environ, GPUCORRECT_RAPIDS=str(int(name == "rapids"))):
            yield name, get_backend("cuda"), True
            yield f"{name}, host input", get_backend("cuda"), False


def benchmark(options):
    on_h100 = "H100" in doctor.describe(get_backend("cuda"))
    for shape in options.shapes:
        data, cpu = gpucorrect.datasets.simulate(*map(int, shape.split("x")), n_genes=options.genes, n_types=12), None
        for name, backend, resident in routes():
            matrix = backend.asarray(data.X) if resident else data.X
            first, adata = timed_canek(matrix, data.obs, backend)
            scores = gpucorrect.metrics.compare(adata, "canek", label_key="cell_type", device="cuda").iloc[-1]
            del adata
            seconds = [timed_canek(matrix, data.obs, backend)[0] for _ in range(options.repeats)]
            row = {"name": f"{shape} {name}", "seconds": statistics.median(seconds)}
            row |= {score: float(scores[score]) for score in LARGEST_LOSS}
            cpu, target = cpu or row, H100_SECONDS.get(shape) if resident and on_h100 else None
            agrees = all(row[score] >= cpu[score] - loss for score, loss in LARGEST_LOSS.items())
            yield row | {
                "speed_up": cpu["seconds"] / row["seconds"],
                "target_seconds": target,
                "passed": agrees and (target is None or row["seconds"] <= target),
                "plain_pca_seconds": min(plain_pca_seconds(matrix, backend) for _ in range(2)) if resident else None,
                "runs": {"first": first, "warm": seconds},
                "providers": backend.providers,
                "profile": {} if backend.device == "cpu" else profile(matrix, data.obs, backend),
            }


STEPS = {"tests": tests, "sanitizer": sanitizer, "benchmark": benchmark}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="folder for the results")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--shapes", nargs="+", default=list(H100_SECONDS), metavar="CELLSxBATCHES")
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    options = parser.parse_args()
    try:
        hardware = {device: doctor.describe(get_backend(device)) for device in ("cpu", "cuda")}
    except DeviceError as error:
        parser.exit(1, f"{error}\n")
    options.out.mkdir(parents=True, exist_ok=True)
    results = {"hardware": hardware, "installed": doctor.installed(), "genes": options.genes, "rows": []}
    for step in options.steps:
        for row in STEPS[step](options):
            results["rows"].append(row)
            (options.out / "gpu.json").write_text(json.dumps(results, indent=2) + "\n")
            figures = "  ".join(f"{key} {value:.3f}" for key, value in row.items() if isinstance(value, float))
            print(f"{'ok' if row['passed'] else 'FAILED':8}{row['name']:32}{row.get('last_line', figures)}", flush=True)
    return int(not all(row["passed"] for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
