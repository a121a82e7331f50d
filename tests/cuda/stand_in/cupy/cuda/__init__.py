"""Two GPUs, with counters and limits that tests can read and set through `state`."""

import threading
import time
from functools import wraps
from types import SimpleNamespace

__all__ = ["Device", "MemoryPool", "get_allocator", "set_allocator"]

N_GPUS, MEMORY_BYTES = 2, 16 << 30


class _State:
    launches = operations = waits = uploads = bytes_to_host = 0
    """Own kernels, CuPy's operations, blocking reads and transfers."""
    seconds = 0.0
    """Spent in the stand-in, on what a GPU would do."""
    _busy = False
    pool_limit = 0
    allocator = None
    _thread = threading.local()

    @property
    def device(self):
        return self.selected[-1]

    @property
    def selected(self):
        return self._thread.__dict__.setdefault("selected", [0])


state = _State()


def device_work(function):
    """Its time is not the host's."""

    @wraps(function)
    def timed(*args, **kwargs):
        if state._busy:
            return function(*args, **kwargs)
        state._busy, start = True, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            state._busy, state.seconds = False, state.seconds + time.perf_counter() - start

    return timed


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


def allocate(n_bytes):
    """Only single arrays are held to the limit: memory in use is not tracked."""
    if n_bytes > (state.pool_limit or MEMORY_BYTES):
        raise OutOfMemoryError(n_bytes, 0)


class MemoryPool:
    def free_bytes(self):
        return 0

    def used_bytes(self):
        return 0

    def total_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return state.pool_limit

    def set_limit(self, size=None):
        state.pool_limit = size


class Device:
    def __init__(self, device=None):
        self.id = state.device if device is None else device

    def __enter__(self):
        if not 0 <= self.id < N_GPUS:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        state.selected.append(self.id)
        return self

    def __exit__(self, *args):
        state.selected.pop()

    def synchronize(self):
        state.waits += 1


def get_allocator():
    return state.allocator


def set_allocator(allocator=None):
    state.allocator = allocator


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    getDeviceCount=lambda: N_GPUS,
    getDevice=lambda: state.device,
    getDeviceProperties=lambda device: {"name": b"Stand-in", "totalGlobalMem": MEMORY_BYTES, "major": 9, "minor": 0},
    memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
)
