"""How long the command line takes to start: the first time, with no kernel compiled, and later.

    python bench/start_up.py [--repeats 5]

The job, `correct` on 2,000 cells, is itself about 0.2 s of work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import seconds_of, show, spread

from gpucorrect.datasets import simulate

JOB = "-m", "gpucorrect", "correct", "in.h5ad", "-o", "out.h5ad", "--device", "cpu"


def run(folder, arguments, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, f"cache{cache}"))}
    command = [sys.executable, *arguments]
    return seconds_of(partial(subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = range(parser.parse_args().repeats)
    with tempfile.TemporaryDirectory() as folder:
        simulate(2000, 2, n_genes=3000).write_h5ad(Path(folder, "in.h5ad"))
        times = {
            "`correct`, the first time": [run(folder, JOB, cache) for cache in repeats],
            "`correct`, later": [run(folder, JOB, 0) for _ in repeats],
            "Importing anndata and Numba alone": [run(folder, ["-c", "import anndata, numba"], 0) for _ in repeats],
            "`--help`": [run(folder, [*JOB[:2], "--help"], 0) for _ in repeats],
        }
    show(["Command", "Seconds"], [[name, spread(seconds)] for name, seconds in times.items()])
