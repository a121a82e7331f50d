"""What the GPU tests need from outside: a GPU or its stand-in, a compiler, and wheels."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from gpucorrect.backends import get_backend
from gpucorrect.backends.cuda.sources import INDEX_TYPES, THREADS_PER_ITEM, kernel_source
from gpucorrect.errors import DeviceError

TESTS = Path(__file__).parents[1]
STAND_IN_FOLDER = TESTS / "cuda" / "stand_in"
ON_STAND_IN = "GPUCORRECT_STAND_IN" in os.environ
"""Set in the child process that test_stand_in.py starts, where `import cupy` finds the stand-in."""
LOWEST = "GPUCORRECT_TEST_LOWEST" in os.environ
"""Check against the oldest releases that pyproject.toml allows. PyPI has no wheel of pylibcugraph 26.2."""
WHEELS = (
    {
        "cupy": ["cupy-cuda12x==14.0.*", "nvidia-cuda-nvrtc-cu12==12.*", "cuda-bindings==12.*"],
        "rapids": ["--no-deps", "cuml-cu12==26.2.*", "rmm-cu12==26.2.*", "pylibcugraph-cu13==26.8.*"],
    }
    if LOWEST
    else {
        "cupy": ["cupy-cuda13x==14.3.*", "nvidia-cuda-nvrtc==13.*"],
        "rapids": ["--no-deps", "cuml-cu13==26.10.*", "rmm-cu13==26.10.*", "pylibcugraph-cu13==26.10.*"],
    }
)
ARCHITECTURES = ["sm_70", "sm_75"] if LOWEST else ["sm_80", "sm_90"]
"""V100 and T4, or A100 and H100."""


@cache
def has_gpu():
    """A real one, or the stand-in."""
    try:
        get_backend("cuda")
    except DeviceError:
        if ON_STAND_IN or os.environ.get("GPUCORRECT_REQUIRE_GPU"):
            raise
        return False
    return True


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def cache_folder():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpucorrect-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _fetch(name):
    versions = "-".join(pin.replace("==", "-").strip(".*") for pin in WHEELS[name] if "==" in pin)
    folder = cache_folder() / f"{sys.implementation.cache_tag}-{versions}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / name
            pip = [sys.executable, "-m", "pip", "install", "-q", "--retries=1", "--only-binary=:all:", "--no-compile"]
            done = subprocess.run([*pip, "--target", draft, *WHEELS[name]], capture_output=True, text=True)
            if done.returncode:
                return None, done.stderr[-300:]
            for dependency in draft.glob("numpy*"):  # the environment's own must stay in use
                shutil.rmtree(dependency)
            if not folder.exists():
                draft.replace(folder)
    return folder, ""


def wheels(name):
    """A folder with real wheels unpacked. They stay out of the environment, where other packages would find them."""
    folder, problem = _fetch(name)
    return folder or lacking(f"the {name} wheels could not be fetched: {problem}")


def run_python(*arguments, path, **environment):
    """The output of a child that looks in `path` first."""
    search = os.pathsep.join([*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": search, **environment}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=TESTS.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shipped_kernels():
    """(source, name) of every instance: kernels that read a block come with both sizes of index."""
    return [
        (kernel_source(name, size), name)
        for name in THREADS_PER_ITEM
        for size in (INDEX_TYPES if f"{name}(BLOCK" in kernel_source(name, 4) else [4])
    ]
