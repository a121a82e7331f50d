import shutil

import pytest
from backends.fixtures import gpu, gpu_provider  # noqa: F401
from backends.tools import ON_STAND_IN, STAND_IN_FOLDER, cache_folder, has_gpu, lacking

# With no GPU, test_stand_in.py runs these in a child process, along with the CUDA cases in tests/backends.
collect_ignore = [*([] if has_gpu() else ["device"]), *([] if ON_STAND_IN else ["stand_in_only"]), "stand_in"]


@pytest.fixture
def emulator(monkeypatch):
    """The module that runs kernels on the CPU."""
    with monkeypatch.context() as patch:
        patch.syspath_prepend(STAND_IN_FOLDER)
        import emulator
    if not shutil.which("g++"):
        lacking("g++ is not installed")
    try:
        emulator.build([('extern "C" __global__ void nothing(int) {}', "nothing")], cache_folder())
    except emulator.KernelFault as error:
        lacking(f"g++ cannot build with C++20 and AddressSanitizer: {error}")
    return emulator
