"""Against the real CuPy wheel, which imports with no driver."""

import sys
from pathlib import Path

import pytest
from backends.tools import STAND_IN_FOLDER, run_python, wheels

from gpucorrect.backends import get_backend
from gpucorrect.errors import DeviceError

DESCRIBE = Path(__file__).with_name("describe_cupy.py")
NO_GPU = """
from gpucorrect.backends import get_backend
from gpucorrect.backends.cuda import backend
from gpucorrect.errors import DeviceError
print(get_backend("auto").device)
try:
    get_backend("cuda")
except DeviceError as error:
    print(error)
"""


def test_stand_in_offers_only_what_cupy_has():
    listed = (STAND_IN_FOLDER / "cupy" / "offered.txt").read_text().splitlines()
    handwritten = run_python(DESCRIBE, "--handwritten", path=[STAND_IN_FOLDER]).splitlines()
    real = run_python(DESCRIBE, *(line.split()[0] for line in listed + handwritten), path=[wheels("cupy")]).splitlines()
    for ours, theirs in zip(map(str.split, listed), map(str.split, real), strict=False):
        assert ours == theirs[: len(ours)]  # later releases add parameters
    assert len(handwritten) > 50
    for ours, theirs in zip(map(str.split, handwritten), map(str.split, real[len(listed) :]), strict=True):
        assert "?" in (ours[-1], theirs[-1]) or ours == theirs[: len(ours)]


def test_cupy_with_no_gpu_gives_the_cpu_or_the_reason():
    device, message = run_python("-c", NO_GPU, path=[wheels("cupy")], CUDA_VISIBLE_DEVICES="").splitlines()
    assert device == "cpu"
    assert "needs an NVIDIA GPU and a driver" in message
    assert "cudaError" in message


def test_no_cupy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"CuPy, which is not installed.*\[cuda13\]"):
        get_backend("cuda:0")


ALLOCATORS = """
import cupy
from gpucorrect.backends.cuda import memory
default, own = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
for allocator in default.malloc, None, cupy.cuda.malloc_managed, own.malloc:
    cupy.cuda.set_allocator(allocator)
    print(memory._rmm() is None and memory._pool() is (own if allocator == own.malloc else default))
print(cupy.cuda.runtime.CUDARuntimeError(2))
"""


def test_each_of_cupys_own_allocators_is_recognised():
    *found, error = run_python("-c", ALLOCATORS, path=[wheels("cupy")]).splitlines()
    assert found == ["True"] * 4
    assert error.startswith("cudaErrorMemoryAllocation")
