"""How much of the GPU's memory one step may take, and what to say when there is none left."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy as cp
import numpy as np

from gpucorrect.errors import DeviceError
from gpucorrect.resources import size_text

SMALLEST_CHUNK, LARGEST_CHUNK = 16 << 20, 2 << 30
# A pass holds a few temporaries at once, and Dask may run several passes side by side.
CHUNKS_IN_FREE_MEMORY = 16


def free_bytes() -> int:
    """What the driver has left plus what CuPy holds in reserve, within the limit set on CuPy's pool."""
    pool = cp.get_default_memory_pool()
    free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return max(min(free, pool.get_limit() - pool.used_bytes()), 0) if pool.get_limit() else free


def describe_gpu() -> str:
    runtime = cp.cuda.runtime
    gpu, driver = runtime.getDeviceProperties(runtime.getDevice()), runtime.driverGetVersion()
    return (
        f"{gpu['name'].decode()}, {size_text(free_bytes())} of {size_text(gpu['totalGlobalMem'])} free, compute "
        f"capability {gpu['major']}.{gpu['minor']}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
    )


def chunk_bytes() -> int:
    """A power of two, so that the pool can use its blocks again and small changes in free memory change nothing."""
    share = min(max(free_bytes() // CHUNKS_IN_FREE_MEMORY, SMALLEST_CHUNK), LARGEST_CHUNK)
    return 1 << share.bit_length() - 1


def reserve(n_bytes: int) -> None:
    """The array is freed at once, into CuPy's pool, which then cuts later arrays from it. cudaMalloc would wait."""
    if n_bytes <= free_bytes() // 2:
        cp.empty(n_bytes, np.uint8)


@contextmanager
def on_gpu(index: int) -> Iterator[None]:
    """Select the GPU, and explain running out of its memory."""
    with cp.cuda.Device(index):
        try:
            yield
        except MemoryError as error:
            # RAPIDS raises a plain MemoryError, as the host does, but names the C++ exception.
            if not isinstance(error, cp.cuda.memory.OutOfMemoryError) and "bad_alloc" not in str(error):
                raise
            raise DeviceError(
                f"cuda:{index} has only {size_text(free_bytes())} free. {str(error).rstrip('.')}. Free some of its "
                "memory, keep the matrix on the host (it then goes to the GPU in chunks), or use expression='lazy' "
                "or device='cpu'."
            ) from error
