"""Runs the GPU tests on the stand-in for CuPy. A child process does it, as anndata looks for CuPy only on import."""

import pytest
from backends.tools import STAND_IN_FOLDER, TESTS, cache_folder, run_python, shipped_kernels, wheels


@pytest.mark.parametrize("folders", ["backends", "cuda/device metrics/test_on_gpu.py", "cuda/stand_in_only"])
def test_cuda_backend_on_the_stand_in(emulator, folders, tmp_path):
    emulator.build(shipped_kernels(), cache_folder())
    options = "-q", "-n0", "-rs", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"
    arguments = "-m", "pytest", *options, *(TESTS / folder for folder in folders.split())
    report = run_python(*arguments, path=[STAND_IN_FOLDER], GPUCORRECT_STAND_IN=str(cache_folder()))
    assert " passed" in report
    if "stand_in_only" in folders:
        wheels("rapids")  # if the child skipped for want of them, say so here
