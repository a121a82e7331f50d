"""The first run, with nothing compiled yet."""

import os
import subprocess
import sys

from gpucorrect.datasets import simulate

RUN = """
import sys
from numba.core import event
from gpucorrect.backends.cpu import precompile
from gpucorrect.cli import main

def note_later_kernels(ahead=precompile.precompile):
    ahead()
    event.register("numba:compile", later)

later, precompile.precompile = event.RecordingListener(), note_later_kernels
main(["correct", "in.h5ad", "-o", "out.h5ad", "--device", "cpu"], standalone_mode=False)
print({note.data["dispatcher"].py_func.__name__ for _, note in later.buffer})
print(len(precompile.rows._summarize.stats.cache_misses))
"""


def test_several_processes_compile_all_that_a_usual_job_needs(tmp_path):
    simulate(2000, 2, n_genes=2100).write_h5ad(tmp_path / "in.h5ad")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_NUM_THREADS": "2"}
    for is_first in True, False:
        done = subprocess.run(
            [sys.executable, "-c", RUN], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.stdout.split() == ["set()", str(int(is_first))], done.stdout + done.stderr
        assert ("Compiling" in done.stderr) == is_first
