"""The kernels compile for real GPUs, and the emulator that runs them on the CPU does catch faults."""

import json
from pathlib import Path

import numpy as np
import pytest
from backends.tools import ARCHITECTURES, cache_folder, has_gpu, run_python, shipped_kernels, wheels

from gpucorrect.backends.cuda.sources import FOLDER, THREADS_PER_ITEM

FAULTY = {
    "overrun": "x[threadIdx.x + 1] = 0;",
    "shared_overrun": "__shared__ int s[63]; s[threadIdx.x] = 1; x[0] = s[0];",
    "no_block_barrier": "__shared__ int s[64]; s[threadIdx.x] = x[0] + 1; __syncwarp(); x[threadIdx.x] = s[63];",
    "no_warp_barrier": "x[threadIdx.x] += 1; x[threadIdx.x ^ 1] *= 2;",
    "divergent_barrier": "if (threadIdx.x) __syncthreads(); x[0] = 0;",
    "offset_in_32_bits": "x[0] = int(threadIdx.x) * (x[1] + 50000000);",
}
SOURCES = {name: f'extern "C" __global__ void {name}(int* x) {{ {body} }}' for name, body in FAULTY.items()}


@pytest.fixture
def launch_faulty(emulator):
    faulty = emulator.Emulator([(source, name) for name, source in SOURCES.items()], cache_folder())
    yield lambda name, *arguments: faulty.launch(SOURCES[name], name, 1, 64, arguments)
    faulty.close()


def test_every_kernel_file_is_listed():
    assert {file.stem for file in FOLDER.glob("*.cu")} == set(THREADS_PER_ITEM)
    assert all(threads == 1 or threads % 32 == 0 for threads in THREADS_PER_ITEM.values())


def test_every_kernel_compiles_for_real_gpus(tmp_path):
    (tmp_path / "kernels.json").write_text(json.dumps(shipped_kernels()))
    script = Path(__file__).with_name("compile_kernels.py")
    path = [] if has_gpu() else [wheels("cupy")]
    libraries = {"LD_LIBRARY_PATH": str(next(path[0].glob("nvidia/*/lib/libnvrtc*")).parent)} if path else {}
    built = json.loads(run_python(script, tmp_path / "kernels.json", *ARCHITECTURES, path=path, **libraries))
    assert len(built) == 2 * len(shipped_kernels())
    for kernel in built:
        assert kernel["bytes"], kernel
        assert not kernel["warnings"], kernel
        assert kernel["registers"] * THREADS_PER_ITEM[kernel["name"]] <= 65536, kernel
        assert kernel["shared"] <= 48 << 10, kernel
        assert not kernel["spilled"], kernel


@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("overrun", "heap-buffer-overflow"),
        ("shared_overrun", "out of bounds"),
        ("no_block_barrier", "depends on the thread order"),
        ("no_warp_barrier", "depends on the thread order"),
        ("divergent_barrier", "divergent barrier"),
        ("offset_in_32_bits", "signed integer overflow"),
    ],
)
def test_emulator_catches_a_planted_fault(emulator, launch_faulty, name, report):
    with pytest.raises(emulator.KernelFault, match=report):
        launch_faulty(name, np.zeros(64, np.int32))


@pytest.mark.parametrize("argument", [np.zeros(65, np.int64), np.zeros(130, np.int32)[::2], np.int32(0)])
def test_emulator_catches_an_argument_of_the_wrong_kind(emulator, launch_faulty, argument):
    with pytest.raises(emulator.KernelFault, match="must be a int32 array in C order"):
        launch_faulty("overrun", argument)


def test_emulator_has_no_float_atomics(emulator, tmp_path):
    with pytest.raises(emulator.KernelFault, match=r"no matching function for call to .atomicAdd"):
        emulator.build([('extern "C" __global__ void add(float* x) { atomicAdd(x, 1.0f); }', "add")], tmp_path)
