"""How much of the GPU's memory one step may take, and what to say when there is none left."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import cupy as cp
import numpy as np

from gpucorrect.errors import DeviceError
from gpucorrect.resources import size_text

SMALLEST_CHUNK, LARGEST_CHUNK = 16 << 20, 2 << 30
# A pass holds a few temporaries at once, and Dask may run several passes side by side.
CHUNKS_IN_FREE_MEMORY = 16


class _Call(threading.local):
    """What lasts until a thread leaves its outermost `on_gpu`."""

    def __init__(self) -> None:
        self.depth = 0
        self.workspace = ExitStack()
        self.rmm_free_bytes: dict[int, int] = {}


_call = _Call()


def _rmm() -> Any:
    """The adapter for RMM if CuPy allocates through it, as it does once cuML or rapids-singlecell is imported."""
    adapter, home = f"{__package__}.with_rmm", getattr(cp.cuda.get_allocator(), "__module__", None)
    return import_module(adapter) if home in ("rmm.allocators.cupy", adapter) else None


def _pool() -> Any:
    """The user's own, if CuPy allocates from one."""
    owner = getattr(cp.cuda.get_allocator(), "__self__", None)
    return owner if hasattr(owner, "free_bytes") else cp.get_default_memory_pool()


def free_bytes() -> int:
    """What the driver has left plus what the allocator holds in reserve, within the allocator's limit."""
    if rmm := _rmm():
        if (index := cp.cuda.runtime.getDevice()) not in _call.rmm_free_bytes or not _call.depth:
            _call.rmm_free_bytes[index] = rmm.free_bytes(SMALLEST_CHUNK)
        return _call.rmm_free_bytes[index]
    pool = _pool()
    free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return max(min(free, pool.get_limit() - pool.used_bytes()), 0) if pool.get_limit() else free


def has_room(n_bytes: int) -> bool:
    rmm = _rmm()
    return rmm.has_room(n_bytes) if rmm else n_bytes <= free_bytes()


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
    """The array is freed at once, into a pool, which then cuts later arrays from it. cudaMalloc would wait."""
    if rmm := _rmm():
        _call.workspace.enter_context(rmm.pooled())
    if n_bytes <= free_bytes() // 2:
        cp.empty(n_bytes, np.uint8)


def release() -> None:
    _call.workspace.close()
    _call.rmm_free_bytes.clear()


@contextmanager
def on_gpu(index: int) -> Iterator[None]:
    """Select the GPU, and explain running out of its memory."""
    with cp.cuda.Device(index):
        if not _call.depth:
            release()
        _call.depth += 1
        try:
            yield
        except MemoryError as error:
            # RAPIDS raises a plain MemoryError, as the host does, but names the C++ exception.
            if not isinstance(error, cp.cuda.memory.OutOfMemoryError) and "bad_alloc" not in str(error):
                raise
            _call.rmm_free_bytes.clear()
            raise DeviceError(
                f"cuda:{index} has only {size_text(free_bytes())} free. {str(error).rstrip('.')}. Free some of its "
                "memory, keep the matrix on the host (it then goes to the GPU in chunks), or use device='cpu'."
            ) from error
        finally:
            _call.depth -= 1
            if not _call.depth:
                release()
